"""From Hydra's overrides to a run's config, and from its nodes to objects."""
