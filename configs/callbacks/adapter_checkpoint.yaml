adapter_checkpoint:
  _target_: eartune.callbacks.AdapterCheckpoint
  dirpath: null # default: adapters/ in the run folder
  monitor: auto # follows scoring.monitor
  every_epoch: true
  every_n_steps: null
  keep_last: 2 # null keeps all
  keep_top: 0
  threshold: null # only a rate below this can be best
