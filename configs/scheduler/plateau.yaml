_target_: eartune.training.schedulers.Plateau
factor: 0.5
patience: 2 # validations without improvement that leave the rate as it is
