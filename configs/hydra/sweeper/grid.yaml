# Every combination, each trained on its own, in a folder named after its values.
_target_: hydra_plugins.eartune_plugins.sweeper.GridSweeper
share: false
dry_run: false # print the plan and stop
params: null
intervals: null # such as [1,2,3]: sweep the adaptive decays that validate every so many epochs
