early_stopping:
  _target_: eartune.callbacks.EarlyStoppingOnWER
  monitor: auto # follows scoring.monitor
  patience: 5
  min_delta: 0.001
  warmup_steps: 0
  warmup_epochs: 0
