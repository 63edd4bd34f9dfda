_target_: eartune.training.schedulers.WarmupConstant
warmup_steps: 5
