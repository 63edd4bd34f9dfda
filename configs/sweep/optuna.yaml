# @package _global_
# Minimises the best validation WER. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweep:
    subdir: trial-${hydra.job.num}
  sweeper:
    n_jobs: 1
    sampler:
      seed: 0
    params:
      optimizer.lr: tag(log, interval(5e-5, 1e-3))
      adapter.rank: choice(4, 8, 16, 32)
      objective.spec_augment: interval(0.0, 1.5)
