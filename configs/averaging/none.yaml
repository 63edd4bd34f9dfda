# @package _global_
# The latest weights are validated, kept as best and scored.
averaging: null
