# Any other argument of Lightning's Trainer can be added with a +.
_target_: lightning.pytorch.Trainer
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: auto # bf16 where the device has it (docs/reference/training.md); 32-true turns that off
max_epochs: 30 # -1: no limit
max_steps: -1
max_time: null # DD:HH:MM:SS
accumulate_grad_batches: 1
gradient_clip_val: 1.0
check_val_every_n_epoch: 1
val_check_interval: null
limit_train_batches: null
limit_val_batches: null
log_every_n_steps: 10
num_sanity_val_steps: 0 # scoring the base model already tries decoding
