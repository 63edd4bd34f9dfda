"""Running each contender in a process of its own, and reading what it left."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from eartune.config.overrides import path_override
from eartune.errors import EartuneError

PROJECT = Path(__file__).parents[2]
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Task:
    corpus: Path
    model: str
    language: str
    epochs: int


@dataclass(frozen=True)
class Result:
    laps: list[dict[str, float]]  # a step has `flop` and `half`, a validation `wer`
    gpu_bytes: int | None
    process_seconds: float
    peak_bytes: int
    test: dict[str, Any]

    @property
    def warm_steps(self) -> list[dict[str, float]]:
        """The first step also pays for setting kernels up."""
        return [lap for lap in self.laps[1:] if "flop" in lap]

    @property
    def validations(self) -> list[dict[str, float]]:
        return [lap for lap in self.laps if "wer" in lap]

    def seconds_to(self, wer: float) -> float | None:
        ends = accumulate(lap["seconds"] for lap in self.laps)
        timed = zip(ends, self.laps, strict=True)
        return next((end for end, lap in timed if "wer" in lap and lap["wer"] <= wer), None)


def run_recipe(task: Task, folder: Path, *, cpu_bf16: bool = False) -> Result:
    arguments = [str(task.corpus), str(folder), "--model", task.model]
    arguments += ["--language", task.language, "--epochs", str(task.epochs)]
    arguments += ["--cpu-bf16"] if cpu_bf16 else []
    return _run(["scripts.benchmark.recipe", *arguments], folder)


def run_eartune(task: Task, folder: Path, overrides: list[str]) -> Result:
    arguments = [
        "data=corpus",
        path_override("data.root", task.corpus),
        path_override("hydra.run.dir", folder),
        path_override("model.name", task.model),
        f"data.language={task.language}",
        f"trainer.max_epochs={task.epochs}",
        "callbacks.adaptive_schedule.max_interval=1",  # as many validations as the recipe has
        "+callbacks.meter._target_=scripts.benchmark.lightning_meter.MeterCallback",
    ]
    return _run(["eartune", "train", *arguments, *overrides], folder)


def _run(module_and_arguments: list[str], folder: Path) -> Result:
    """A contender that has finished the same command in `folder` is not run again."""
    record = folder / "process.json"
    if not record.exists() or json.loads(record.read_text())["command"] != module_and_arguments:
        _claim(folder)
        record.write_text(json.dumps(_measure_process(module_and_arguments, folder)))
    process, metered, summary = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("process", "laps", "summary")
    )
    return Result(
        metered["laps"],
        metered["gpu_bytes"],
        process["seconds"],
        process["peak_bytes"],
        summary["final"],
    )


def _claim(folder: Path) -> None:
    """Empties it, or eartune would resume; but only if the benchmark made it."""
    mark = folder / ".benchmark"
    if mark.exists():
        shutil.rmtree(folder)
    elif folder.exists():
        raise EartuneError(f"{folder} is not the benchmark's. Give it a new folder.")
    folder.mkdir(parents=True)
    mark.touch()


def _measure_process(module_and_arguments: list[str], folder: Path) -> dict[str, Any]:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", *module_and_arguments],
        cwd=PROJECT,
        stdout=sys.stderr,
        env={**os.environ, "EARTUNE_CACHE": str(folder / "cache")},  # empty, as for a first run
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise EartuneError(f"{module_and_arguments[0]} failed; its own message is above.")
    return {
        "command": module_and_arguments,
        "seconds": time.perf_counter() - started,
        "peak_bytes": usage.ru_maxrss * BYTES_PER_RSS_UNIT,
    }
