early_stopping:
  _target_: eartune.callbacks.EarlyStoppingOnWER
  monitor: auto # follows scoring.monitor
  patience: 2
  min_delta: 0.001
  warmup_steps: 0
  warmup_epochs: 0
  max_blank_steps: 2000 # until then, a new CTC head that writes nothing uses no patience
