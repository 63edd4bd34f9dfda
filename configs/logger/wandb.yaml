wandb:
  _target_: eartune.training.tracking.WandbRunLogger
  mode: ${oc.env:WANDB_MODE,offline} # online needs `wandb login`
  project: ${oc.env:WANDB_PROJECT,eartune}
  entity: null
  name: null # default: the run folder's
  group: null # default: the sweep folder's name
  tags: [] # default: WANDB_TAGS
  # W&B gets figures and settings. These send more:
  upload_transcripts: false # a table of 50 test clips' ids and transcripts
  upload_adapter: false # the best adapter, from an online run
  upload_whole_model: false # the same for adapter=full
  settings: { silent: true, console: "off" }
