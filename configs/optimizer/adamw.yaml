_target_: torch.optim.AdamW
lr: 5e-4
weight_decay: 0.01
