# @package _global_
# How much of a result is chance. For other seeds, give seed=0,1,2,3,4.
defaults:
  - override /hydra/sweeper: grid

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
