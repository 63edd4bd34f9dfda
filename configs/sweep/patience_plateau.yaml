# @package _global_
# How long to wait for a gain, and how far to lower the learning rate while waiting.
# The cells follow one training, and fork where their rates part.
defaults:
  - override /scheduler: plateau
  - override /hydra/sweeper: shared

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      callbacks.early_stopping.patience: 2,3,4
      scheduler.factor: 0.1,0.3,0.5
      callbacks.adaptive_schedule.max_interval: 1 # so that no patience is rescaled on a small corpus
