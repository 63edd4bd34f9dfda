# Every combination, each trained on its own, in a folder named after its values.
_target_: hydra_plugins.eartune_plugins.sweeper.GridSweeper
share: false
dry_run: false # print the plan and stop
params: null
intervals: null # such as [1,2,3]: sweep the adaptive decays that validate every so many epochs
shares: null # such as [0.25,0.5,1]: sweep data.max_hours over these shares of the training audio
