# A null leaves the value to Optuna.
_target_: optuna.samplers.TPESampler
seed: null
n_startup_trials: 10
n_ei_candidates: 24
multivariate: null
consider_prior: null
prior_weight: null
consider_magic_clip: null
consider_endpoints: null
warn_independent_sampling: null
