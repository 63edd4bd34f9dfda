# Cells that differ only in when they stop or validate are served by one training.
defaults:
  - grid
  - _self_

share: true
