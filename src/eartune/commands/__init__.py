"""One module per command, and the code that turns a Hydra config into objects."""
