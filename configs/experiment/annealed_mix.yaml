# @package _global_
# Your corpus plus a second one, with regularisation that starts strong and fades each epoch:
#   python train.py experiment=annealed_mix data.root=MINE data.extra.general.root=OTHER
defaults:
  - override /data: corpus
  - override /scheduler: constant

data:
  extra:
    general:
      root: ???
      weight: 0.25 # one batch of it for four of yours

callbacks:
  events:
    _target_: eartune.callbacks.TrainingEvents
    anneal:
      lr_scale:
        epochs: 1
        hook: { _target_: eartune.callbacks.AnnealedValue, target: lr_scale, start: 1.0, ratio: 0.7, floor: 0.05 }
      adapter_dropout:
        epochs: 1
        hook: { _target_: eartune.callbacks.AnnealedValue, target: adapter_dropout, start: 0.1, ratio: 0.7, floor: 0.02 }
      label_smoothing:
        epochs: 1
        hook: { _target_: eartune.callbacks.AnnealedValue, target: label_smoothing, start: 0.1, ratio: 0.7 }
      spec_augment:
        epochs: 1
        hook: { _target_: eartune.callbacks.AnnealedValue, target: spec_augment, start: 1.0, ratio: 0.8, floor: 0.3 }
