# All of hydra-submitit-launcher's settings apply: hydra.launcher.partition=..., .account=...
defaults:
  - submitit_slurm
  - _self_

_target_: hydra_plugins.eartune_plugins.launchers.SlurmLauncher
nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${gpus_for:${trainer.accelerator},${trainer.devices}}
cpus_per_task: 4
timeout_min: 240
signal_delay_s: 120 # the time left for saving when the limit is announced
max_num_timeout: 20 # requeues at the time limit
