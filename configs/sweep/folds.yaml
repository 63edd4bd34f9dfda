# @package _global_
# Cross-validation by speaker, which tests each clip once. data.folds=speakers gives each a fold.
defaults:
  - override /hydra/sweeper: grid

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.folds: auto
