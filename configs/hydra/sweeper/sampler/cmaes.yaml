# A null leaves the value to Optuna.
_target_: optuna.samplers.CmaEsSampler
seed: null
x0: null
sigma0: null
independent_sampler: null
warn_independent_sampling: null
consider_pruned_trials: null
restart_strategy: null
inc_popsize: null
use_separable_cma: null
source_trials: null
