# @package _global_
adapter:
  _target_: eartune.adapters.FullFineTuning
optimizer:
  lr: 2e-5 # an adapter's rate would wreck the pretrained weights
