# @package _global_
defaults:
  - override /hydra/sweeper: grid

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer.lr: 2e-4,5e-4,1e-3
      adapter.rank: 8,16,32
