# @package _global_
# Every stage once: two steps, one validation batch, then the final scoring.
defaults:
  - override /logger: none

trainer:
  max_steps: 2
  limit_val_batches: 1
  log_every_n_steps: 1
