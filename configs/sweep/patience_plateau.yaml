# @package _global_
# A plateau scheduler acts on validation, so each cell trains on its own.
defaults:
  - override /scheduler: plateau
  - override /hydra/sweeper: grid

scheduler:
  patience: 2

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      callbacks.early_stopping.patience: 4,8
      scheduler.factor: 0.1,0.3,0.5
