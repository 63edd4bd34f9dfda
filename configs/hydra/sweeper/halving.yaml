# All cells train to a first rung. The weaker ones are pruned, and the rest go on to the next.
defaults:
  - shared
  - _self_

_target_: hydra_plugins.eartune_plugins.sweeper.HalvingSweeper
reduction: 3 # a rung has a place for one in so many settings
first_rung_epochs: null # default: as soon as every cell has validated; each later rung doubles it
