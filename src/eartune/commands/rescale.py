"""`eartune rescale`: an adapter that forgets less, with no training."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.table import Table

from eartune.api.models import rescale
from eartune.commands.arguments import add_overwrite_argument, normalizer_spec
from eartune.console import make_console, printable, showing_progress
from eartune.errors import EartuneError

if TYPE_CHECKING:
    from eartune.inference.rescaling import Rescaling


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="eartune rescale", description="Move a run's adapter back towards its base model."
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="a run, or one of its adapters")
    add("out", metavar="OUT", help="a new folder for the adapter")
    add("--general", required=True, metavar="CORPUS", help="speech that must not be forgotten")
    add("--max-loss", type=float, default=0.01, help="the rise allowed there; default: 0.01")
    add("--max-clips", type=int, default=100, help="of general speech; default: 100")
    add("--corpus", help="where the run's own corpus is, if it has moved")
    add("--base", help="where the base model is, if it has moved")
    add("--device", default="auto", help="cpu, cuda, cuda:1, mps; default: the best")
    add("--normalizer", type=normalizer_spec, metavar="N", help="default: the run's")
    add("--json", action="store_true", help="print the trials as JSON")
    add_overwrite_argument(parser)
    given = vars(parser.parse_args(arguments))
    as_json = given.pop("json")
    from eartune.devices import reusing_memory  # late, for a quick --help

    with reusing_memory(given["device"]), showing_progress() as show:
        result = rescale(**given, progress=show)
    if as_json:
        print(json.dumps(result.to_json(), indent=2))
    else:
        _print_trials(result, given["out"])
    if not result.chosen:
        raise EartuneError(
            "Nothing was written: no scale beats the base model on the validation clips and "
            f"stays within --max-loss {result.max_loss}. Allow more, or use the base model."
        )
    return 0


def _print_trials(result: "Rescaling", out: str) -> None:
    from eartune.scoring.totals import describe_loops

    rates = f"validation {result.rate.upper()}", f"general {result.general_rate.upper()}"
    table = Table(box=None, header_style="dim", pad_edge=False)
    for heading in ("encoder", "decoder", *rates, "points lost"):
        table.add_column(heading, justify="right")
    notes = {result.base: "the base model", result.chosen: printable(f"written to {out}")}
    for trial in (*result.trials, result.base):
        table.add_row(
            *(f"{trial.encoder:g}", f"{trial.decoder:g}"),
            *(f"{trial.validation:.1%}", f"{trial.general:.1%}", f"{100 * trial.forgetting:+.1f}"),
            notes.get(trial, ""),
            style="bold" if trial is result.chosen else None,
        )
    make_console().print(table)
    for name, rate in (("validation", result.rate), ("general", result.general_rate)):
        if result.chosen and (loops := describe_loops(result.chosen.changes[name], rate)):
            print(f"On the {name} clips: {loops}")
