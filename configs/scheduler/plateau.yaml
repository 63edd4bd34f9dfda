_target_: eartune.training.schedulers.Plateau
factor: 0.5
patience: 0 # validations without improvement that leave the rate as it is; keep it below early stopping's
