# @package _global_
# Set here, because an override in train.yaml would beat those of the presets beside this file.
defaults:
  - override /hydra/sweeper: grid
