_target_: optuna.samplers.GridSampler
