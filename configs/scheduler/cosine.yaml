_target_: eartune.training.schedulers.WarmupCosine
warmup_steps: 5
