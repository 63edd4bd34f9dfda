# @package _global_
# At 100 batches an epoch these decays validate every 4, 2 and 1 epochs.
defaults:
  - override /hydra/sweeper: shared

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      callbacks.early_stopping.patience: 2,4,8
      callbacks.adaptive_schedule.decay: -0.002,-0.008,-0.025
