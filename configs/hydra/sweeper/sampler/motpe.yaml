# Optuna has merged this sampler into TPE.
defaults:
  - tpe
