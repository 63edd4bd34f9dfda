"""`eartune export`: merged weights for transformers, faster-whisper or whisper.cpp."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from eartune.api.models import export
from eartune.commands.arguments import add_model_arguments, add_overwrite_argument
from eartune.console import printable


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="eartune export", description="Merge an adapter into its model, for other tools."
    )
    add_model_arguments(parser)
    parser.add_argument("out", metavar="OUT", type=Path, help="a new folder")
    parser.add_argument(
        "--format",
        choices=("hf", "ct2", "ggml"),
        default="hf",
        help="hf for transformers (the default), ct2 for faster-whisper, ggml for whisper.cpp",
    )
    parser.add_argument(
        "--quantization",
        metavar="TYPE",
        help="to make it smaller: float16 or bfloat16 for hf; those, int8 and others for ct2; "
        "q8_0, q5_1, q5_0, q4_1 or q4_0 for ggml",
    )
    parser.add_argument(
        "--check-audio",
        nargs="+",
        type=Path,
        default=(),
        metavar="FILE",
        help="clips to check the export on; default: some of the run's",
    )
    add_overwrite_argument(parser)
    given = vars(parser.parse_args(arguments))

    check = export(**given)
    from eartune.inference.formats import FORMATS  # late, for a quick --help

    tool = FORMATS[given["format"]].tool
    print(
        f"Wrote {printable(str(given['out']))}. In {tool}, {check.identical} of {check.clips} "
        f"clips read the same as in eartune, and {check.disagreement:.1%} of their characters "
        "differ."
    )
    return 0
