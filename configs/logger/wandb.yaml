wandb:
  _target_: eartune.training.tracking.WandbRunLogger
  mode: ${oc.env:WANDB_MODE,offline} # online needs `wandb login`
  project: ${oc.env:WANDB_PROJECT,eartune}
  entity: null
  name: null # default: the run folder's
  group: null # default: the sweep folder's name
  tags: []
  upload_whole_model: false # online, a run uploads its adapter; adapter=full only if this is true
  settings: { silent: true, console: "off" }
