# A search by Optuna, which needs the optuna extra.
defaults:
  - sampler: tpe
  - _self_

_target_: hydra_plugins.eartune_plugins.sweeper.OptunaSweeper
_recursive_: false
_convert_: all
pruner: # null trains every trial to its end
  _target_: optuna.pruners.MedianPruner
  n_startup_trials: 5
storage: null # a database's URL; default: optuna.journal in the sweep's folder
study_name: null # default: one of this sweep's own
n_trials: 20 # in all, counting those that the study has already
n_jobs: 2 # trials at a time
params: null # as on the command line, such as optimizer.lr: tag(log, interval(5e-5, 1e-3))
