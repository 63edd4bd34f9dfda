"""Fine-tune a speech recogniser: `python train.py callbacks=wer_early_stop`."""

import sys

from eartune.commands.train import main
from eartune.runs import Summary
from eartune.runs.request import Training


def train(training: Training) -> list[Summary]:
    """Called once Hydra has composed the config: for the run, or for each training of a sweep."""
    from eartune.fit import recipe  # late, so that a mistyped override needs no torch

    return recipe.train(training)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], train))
