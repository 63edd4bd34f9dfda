"""Train each of several settings with several seeds, and print their WERs.

    python -m scripts.measure_settings CORPUS FOLDER "" "adapter.rank=4 optimizer.lr=1e-3"

A setting is a string of overrides, and the empty one is the defaults. Runs that have finished in
FOLDER are not trained again.
"""

import argparse
import hashlib
import io
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean

import eartune
from eartune.runs.command_line import path_override
from scripts.benchmark.subset import write_subset


def measure_run(overrides: list[str], parent: Path, general: Path | None) -> dict[str, float]:
    folder = parent / hashlib.sha256(repr(overrides).encode()).hexdigest()[:8]
    with redirect_stdout(io.StringIO()):
        summary = eartune.train([*overrides, "logger=none"], folder=folder).to_json()
    figures = {
        "Seconds training": summary["seconds"]["train"],
        "Validation WER": 100 * summary["best"]["wer"],
        "Test WER": 100 * summary["final"]["wer"],
    }
    if general:
        figures["General WER"] = 100 * eartune.evaluate(folder, general).to_json()["wer"]
    return figures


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
