# @package _global_
# How long to wait for a gain, and how often to look for one. One training serves all nine cells.
defaults:
  - override /hydra/sweeper: shared

hydra:
  mode: MULTIRUN
  sweeper:
    intervals: [1, 2, 3] # epochs between validations; the decays for them are worked out
    params:
      callbacks.early_stopping.patience: 3,6,9 # epochs, which the interval then divides
      callbacks.adaptive_schedule.min_earlystop_patience: 1 # or several would become the same
