"""Hydra's advice for an unknown key is to add it with `+`, which is wrong for a slip."""

from difflib import get_close_matches

from omegaconf.errors import ConfigAttributeError, ConfigKeyError


def key_probably_meant(hydra_exit: SystemExit) -> str | None:
    """The config's nearest key, if Hydra left because an override named one that isn't there."""
    error = hydra_exit.__context__ and hydra_exit.__context__.__cause__
    if not isinstance(error, ConfigAttributeError | ConfigKeyError) or error.parent_node is None:
        return None
    typed = str(error.key)
    nearest = get_close_matches(typed, [str(key) for key in error.parent_node], n=1)
    return str(error.full_key).removesuffix(typed) + nearest[0] if nearest else None
