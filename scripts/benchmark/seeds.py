"""Train each of several settings with several seeds, and print their WERs.

    python -m scripts.benchmark.seeds CORPUS FOLDER "" "adapter.rank=4 optimizer.lr=1e-3"

A setting is a string of overrides, and the empty one is the defaults. Runs that have finished in
FOLDER are not trained again.
"""

import argparse
import hashlib
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean

import eartune
from eartune.runs.command_line import path_override
from scripts.benchmark.subset import write_subset


def measure_run(overrides: list[str], folder: Path, general: Path | None) -> dict[str, float]:
    with redirect_stdout(sys.stderr):
        summary = eartune.train([*overrides, "logger=none"], folder=folder).to_json()
    figures = {
        "Best step": summary["best"]["step"],
        "Last step": summary["steps"],
        "Seconds training and validating": sum(
            summary["seconds"][part] for part in ("train", "validation")
        ),
        "Validation WER": 100 * summary["best"]["wer"],
        "Test WER": 100 * summary["final"]["wer"],
    }
    if general:
        figures["General WER"] = 100 * eartune.evaluate(folder, general).wer
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*", default=[""])
    parser.add_argument("--common", default="", help="overrides for every run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--clips", type=int, nargs=3, metavar=("TRAIN", "VAL", "TEST"))
    parser.add_argument("--general", type=Path, help="a corpus on which to measure forgetting")
    options = parser.parse_args()
    folder = options.folder.resolve()
    corpus = (
        write_subset(options.corpus, folder, options.clips) if options.clips else options.corpus
    )
    common = ["data=corpus", path_override("data.root", corpus.resolve()), *options.common.split()]
    for setting in options.settings:
        overrides = [*common, *setting.split()]
        name = hashlib.sha256(repr(overrides).encode()).hexdigest()[:8]
        runs = [
            measure_run([*overrides, f"seed={seed}"], folder / f"{name}-{seed}", options.general)
            for seed in range(options.seeds)
        ]
        print(f"{setting or 'The defaults'}, in {folder / name}-SEED")
        for figure in runs[0]:
            values = [run[figure] for run in runs]
            each = ", ".join(f"{value:.1f}" for value in values)
            print(f"  {figure}: {mean(values):.1f} ({each})", flush=True)


if __name__ == "__main__":
    main()
