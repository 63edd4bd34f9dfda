# Needs the tensorboard extra.
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  name: tensorboard
  default_hp_metric: false
