"""Train the same number of steps on a corpus and on ten copies of it, and validate on all of each.

python -m scripts.measure_scale CORPUS FOLDER [OVERRIDES...]
"""

import argparse
import sys
from pathlib import Path
from statistics import mean

from scripts.benchmark.contenders import Task, run_eartune
from scripts.benchmark.subset import write_subset

ONE_TEST_CLIP = (sys.maxsize, sys.maxsize, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_intermixed_args()
    folder = options.folder.resolve()
    overrides = [f"trainer.max_steps={options.steps}", *options.overrides]
    for copies in (1, 10):
        corpus = write_subset(options.corpus, folder, ONE_TEST_CLIP, (copies, copies, 1))
        task = Task(corpus, "openai/whisper-tiny", "en", epochs=1)
        result = run_eartune(task, folder / f"times-{copies}", overrides)
        outside_seconds = result.process_seconds - sum(lap["seconds"] for lap in result.laps)
        print(
            f"{copies} x: {mean(lap['seconds'] for lap in result.warm_steps):.2f} s a step, "
            f"{result.validations[-1]['seconds']:.0f} s a validation, {outside_seconds:.0f} s to "
            f"start and end, {result.peak_bytes / 1e9:.2f} GB at most."
        )


if __name__ == "__main__":
    main()
