# All of hydra-submitit-launcher's settings apply: hydra.launcher.partition=..., .account=...
defaults:
  - submitit_slurm
  - _self_

_target_: hydra_plugins.eartune_plugins.launchers.SlurmLauncher
nodes: ${trainer.num_nodes}
tasks_per_node: ${tasks_for:${trainer.devices}}
# Each of these three gives way if you ask in another form: gres, cpus_per_gpu, mem_per_cpu, ...
gpus_per_node: ${gpus_for:${trainer.accelerator},${trainer.devices}}
cpus_per_task: 4
mem_gb: ${per_gpu:24,${.gpus_per_node},${gpus_for:${trainer.accelerator},${trainer.devices}}} # a node's
timeout_min: 240
signal_delay_s: 120 # the time left for saving when the limit is announced
max_num_timeout: 20 # requeues at the time limit
