"""Train each of several settings with several seeds, and print their WERs.

    python -m scripts.measure_settings CORPUS FOLDER "" "adapter.rank=4 optimizer.lr=1e-3"

A setting is a string of overrides, and the empty one is the defaults. Runs that have finished in
FOLDER are not trained again.
"""

import argparse
import hashlib
import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean

from eartune.commands.cli import main as eartune
from eartune.runs.command_line import path_override
from scripts.benchmark.subset import write_subset


def output_of(*arguments: str) -> str:
    with redirect_stdout(io.StringIO()) as printed:
        if exit_code := eartune(list(arguments)):
            sys.exit(exit_code)
    return printed.getvalue()


def general_wer(model: Path, general: Path) -> float:
    return float(json.loads(output_of("evaluate", str(model), str(general), "--json"))["wer"])


def measure_run(overrides: list[str], parent: Path, general: Path | None) -> dict[str, float]:
    run = parent / hashlib.sha256(repr(overrides).encode()).hexdigest()[:8]
    output_of("train", *overrides, "logger=none", path_override("hydra.run.dir", run))
    summary = json.loads((run / "summary.json").read_text())
    figures = {
        "Seconds training": summary["seconds"]["train"],
        "Validation WER": 100 * summary["best"]["wer"],
        "Test WER": 100 * summary["final"]["wer"],
    }
    return figures | ({"General WER": 100 * general_wer(run, general)} if general else {})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="+")
    parser.add_argument("--common", default="", help="overrides for every run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--clips", type=int, nargs=3, metavar=("TRAIN", "VAL", "TEST"))
    parser.add_argument("--general", type=Path, help="a corpus on which to measure forgetting")
    options = parser.parse_args()
    folder = options.folder.resolve()
    corpus = write_subset(options.corpus, folder, options.clips)
    common = ["data=corpus", path_override("data.root", corpus), *options.common.split()]
    for setting in options.settings:
        runs = [
            measure_run([*common, *setting.split(), f"seed={seed}"], folder, options.general)
            for seed in range(options.seeds)
        ]
        print(setting or "the defaults")
        for name in runs[0]:
            values = [run[name] for run in runs]
            each = ", ".join(f"{value:.1f}" for value in values)
            print(f"  {name}: {mean(values):.1f} ({each})", flush=True)


if __name__ == "__main__":
    main()
