_target_: hydra_plugins.eartune_plugins.launchers.LocalLauncher
n_jobs: null # at a time; default: one per GPU, or per four cores and at least two
