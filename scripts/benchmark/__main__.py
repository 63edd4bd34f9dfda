"""Fine-tune with the usual Hugging Face recipe and then with eartune, and compare them.

    python -m scripts.benchmark CORPUS FOLDER [OVERRIDES...]

The overrides are eartune's. A contender that has finished in FOLDER with the same settings is
not run again: delete its folder there after changing its code.
"""

import argparse
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError
from scripts.benchmark.contenders import PROJECT, Task, run_eartune, run_recipe
from scripts.benchmark.random_model import SHAPES
from scripts.benchmark.subset import write_subset
from scripts.benchmark.table import compare

QUICK_CLIPS = (80, 16, 16)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m scripts.benchmark",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a hub name or a folder")
    parser.add_argument("--language", default="en")
    parser.add_argument("--epochs", type=int, default=2)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--clips", type=int, nargs=3, metavar=("TRAIN", "VAL", "TEST"))
    size.add_argument(
        "--quick", dest="clips", action="store_const", const=QUICK_CLIPS, help="a few minutes"
    )
    parser.add_argument(
        "--throughput", choices=SHAPES, help="time only the steps, on random weights of this shape"
    )
    parser.add_argument(
        "--recipe-bf16", action="store_true", help="on a CPU, train the recipe in bf16, not fp32"
    )
    return parser.parse_intermixed_args()


def with_random_weights(task: Task, shape: str, folder: Path) -> Task:
    writer = [sys.executable, "-m", "scripts.benchmark.random_model"]
    subprocess.run([*writer, shape, task.model, folder], cwd=PROJECT, check=True)
    return replace(task, model=str(folder))


def benchmark(options: argparse.Namespace) -> str:
    folder = options.folder.resolve()
    clips = options.clips
    if options.throughput:  # random weights decode for ever, and to no purpose
        clips = ((clips or QUICK_CLIPS)[0], 1, 1)
    corpus = write_subset(options.corpus, folder, clips)
    model = Path(options.model).resolve() if Path(options.model).is_dir() else options.model
    task = Task(corpus, str(model), options.language, options.epochs)
    if shape := options.throughput:
        task = with_random_weights(task, shape, folder / f"random-{shape}")
    recipe = run_recipe(task, folder / "recipe", cpu_bf16=options.recipe_bf16)
    ours = run_eartune(task, folder / "eartune", options.overrides)

    # Only now: a child's peak memory starts from its parent's.
    from scripts.benchmark.matrix_rate import flop_per_second

    return compare(recipe, ours, flop_per_second, trained=not options.throughput)


if __name__ == "__main__":
    try:
        print(benchmark(parse_arguments()))
    except EartuneError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(USER_ERROR_EXIT_CODE)
