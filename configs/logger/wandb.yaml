wandb:
  _target_: eartune.training.tracking.WandbRunLogger
  mode: ${oc.env:WANDB_MODE,offline} # online needs `wandb login`
  project: ${oc.env:WANDB_PROJECT,eartune}
  entity: null
  name: null # default: the run folder's
  group: null # default: the sweep folder's name
  tags: []
  settings: { silent: true, console: "off" }
