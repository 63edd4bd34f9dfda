# @package _global_
# Minimises the best validation WER. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweep:
    subdir: trial-${hydra.job.num}
  sweeper:
    direction: minimize
    n_trials: 20
    n_jobs: 1
    max_failure_rate: 1.0
    sampler:
      seed: 0 # so that the same search into the same folder meets its finished trials again
    params:
      optimizer.lr: tag(log, interval(5e-5, 1e-3))
      adapter.rank: choice(4, 8, 16, 32)
      objective.spec_augment: interval(0.0, 1.5)
