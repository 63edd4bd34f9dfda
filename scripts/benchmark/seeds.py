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
from eartune.config.overrides import path_override
from eartune.corpora.audio_paths import find_recordings
from eartune.runs.atomic import write_lines
from eartune.scoring.writing import count_sentence_marks
from scripts.benchmark.subset import write_subset


def write_noise_corpus(noises: Path, folder: Path) -> Path:
    """A manifest that gives each of the files an empty transcript."""
    rows = (
        {"audio_filepath": str(file.resolve()), "text": "", "language": "en"}
        for file in find_recordings([noises])
    )
    write_lines(folder / "noises" / "test.jsonl", rows)
    return folder / "noises"


def measure_harm(model: Path | str, general: list[Path], noises: Path | None) -> dict[str, float]:
    figures: dict[str, float] = {}
    for corpus in general:
        result = eartune.evaluate(model, corpus)
        texts = [clip.hypothesis for clip in result.predictions]
        figures[f"{corpus.name}: WER"] = 100 * result.wer
        figures[f"{corpus.name}: marks"] = sum(map(count_sentence_marks, texts))
        figures[f"{corpus.name}: empty transcripts"] = texts.count("")
    if noises:
        heard = eartune.evaluate(model, noises, blank_is_silence=True).predictions
        figures["Noises with any text"] = sum(bool(clip.hypothesis) for clip in heard)
    return figures


def measure_run(overrides: list[str], folder: Path) -> dict[str, float]:
    with redirect_stdout(sys.stderr):
        summary = eartune.train([*overrides, "logger=none"], folder=folder).to_json()
    return {
        "Best step": summary["best"]["step"],
        "Last step": summary["steps"],
        "Seconds training and validating": sum(
            summary["seconds"][part] for part in ("train", "validation")
        ),
        "Validation WER": 100 * summary["best"]["wer"],
        "Test WER": 100 * summary["final"]["wer"],
    }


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
    parser.add_argument(
        "--general", type=Path, nargs="+", default=[], help="corpora on which to measure forgetting"
    )
    parser.add_argument("--noises", type=Path, help="a folder of sounds in which nobody speaks")
    options = parser.parse_args()
    folder = options.folder.resolve()
    corpus = (
        write_subset(options.corpus, folder, options.clips) if options.clips else options.corpus
    )
    common = ["data=corpus", path_override("data.root", corpus.resolve()), *options.common.split()]
    noises = options.noises and write_noise_corpus(options.noises, folder)
    for setting in options.settings:
        overrides = [*common, *setting.split()]
        name = hashlib.sha256(repr(overrides).encode()).hexdigest()[:8]
        runs = []
        for seed in range(options.seeds):
            run = folder / f"{name}-{seed}"
            figures = measure_run([*overrides, f"seed={seed}"], run)
            runs.append(figures | measure_harm(run, options.general, noises))
        print(f"{setting or 'The defaults'}, in {folder / name}-SEED")
        for figure in runs[0]:
            values = [run[figure] for run in runs]
            each = ", ".join(f"{value:.1f}" for value in values)
            print(f"  {figure}: {mean(values):.1f} ({each})", flush=True)


if __name__ == "__main__":
    main()
