"""Fine-tune a speech recogniser: `python train.py callbacks=wer_early_stop`."""

import sys

from eartune.commands.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
