"""Hydra finds sweepers and launchers only here, and imports this at every start: keep it light."""
