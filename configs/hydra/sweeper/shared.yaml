# Cells share one training for as long as they would have the same weights.
defaults:
  - grid
  - _self_

share: true
