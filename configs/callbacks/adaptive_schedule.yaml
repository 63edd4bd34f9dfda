adaptive_schedule:
  _target_: eartune.callbacks.AdaptiveTrainScheduling
  max_interval: 5
  decay: -0.025
  min_earlystop_patience: 3
  min_lrschedule_patience: 2
