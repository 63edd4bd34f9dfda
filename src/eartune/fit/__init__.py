"""One training, from its config to its scores. `recipe.py` tells it in order."""
