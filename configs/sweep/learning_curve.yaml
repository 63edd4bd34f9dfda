# @package _global_
# Whether more labelling would help. For other sizes, give data.max_hours=0.5,1,2,null.
defaults:
  - override /hydra/sweeper: grid

hydra:
  mode: MULTIRUN
  sweeper:
    shares: [0.125, 0.25, 0.5, 1] # of the training audio; the hours for them are worked out
