# A null leaves the value to Optuna.
_target_: optuna.samplers.NSGAIISampler
seed: null
population_size: null
mutation_prob: null
crossover_prob: null
swapping_prob: null
constraints_func: null
