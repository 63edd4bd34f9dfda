"""`eartune export`: merged weights for transformers or faster-whisper."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from eartune.commands.arguments import add_model_arguments
from eartune.corpora import printable
from eartune.interface import export

QUANTIZATIONS = ("int8", "int8_float16", "int8_bfloat16", "int16", "float16", "bfloat16")


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="eartune export", description="Merge an adapter into its model, for other tools."
    )
    add_model_arguments(parser)
    parser.add_argument("out", metavar="OUT", type=Path, help="a new folder")
    parser.add_argument(
        "--format",
        choices=("hf", "ct2"),
        default="hf",
        help="hf for transformers (the default), ct2 for faster-whisper",
    )
    parser.add_argument("--quantization", choices=QUANTIZATIONS, help="for ct2; default: none")
    parser.add_argument(
        "--check-audio",
        nargs="+",
        type=Path,
        default=(),
        metavar="FILE",
        help="clips to check the export on; default: some of the run's",
    )
    given = vars(parser.parse_args(arguments))

    check = export(**given)
    tool = "faster-whisper" if given["format"] == "ct2" else "a transformers pipeline"
    print(
        f"Wrote {printable(str(given['out']))}. In {tool}, {check.identical} of {check.clips} "
        f"clips read the same as in eartune, and {check.disagreement:.1%} of their characters "
        "differ."
    )
    return 0
