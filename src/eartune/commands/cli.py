"""The `eartune` command. It imports only the subcommand asked for, so that it starts at once."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from eartune import __version__
from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError

# Each is a module of this package with `main(arguments) -> exit code`.
COMMANDS = {
    "train": "fine-tune a model; takes Hydra overrides such as callbacks=wer_early_stop",
    "compare": "rank runs or a sweep's cells, in the terminal and as a web page",
    "evaluate": "score a run or any model on a corpus, or rank several",
    "analyze": "break down a run's errors by any column, by duration, or on a list of terms",
    "transcribe": "turn recordings of any length into text or subtitles",
    "export": "write merged weights for transformers or faster-whisper",
    "rescale": "scale an adapter down until it forgets less, with no training",
    "align": "cut long recordings with plain transcripts into a corpus",
    "check": "read a corpus and report what is wrong with it",
    "split": "divide a corpus into splits that share no speaker, recording or sentence",
    "score": "score a file of hypotheses against a file of references",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(
        prog="eartune", description="Fine-tune speech recognisers with adapters."
    )
    parser.add_argument("--version", action="version", version=f"eartune {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command

    from eartune.console import showing_messages  # late, for a quick --help

    try:
        with showing_messages(on_stderr=True):
            return int(importlib.import_module(f"eartune.commands.{command}").main(arguments[1:]))
    except EartuneError as error:
        print(f"error: {error}", file=sys.stderr)
        return USER_ERROR_EXIT_CODE
    except KeyboardInterrupt:
        return 130  # as a shell reports Ctrl-C
    except BrokenPipeError:
        # `| head` closed the pipe; without this Python complains again while exiting.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
