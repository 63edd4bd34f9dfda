"""Kill one run many times at seeded random moments, and compare it with one left alone.

    python scripts/kill_and_resume.py FOLDER [OVERRIDES...]

Exits 1 unless the two end with the same adapters, byte for byte, and the same history.
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import eartune
from eartune.runs import RunFolder, Summary

# Attempts fork from a server that has done the imports, so kills land in eartune's own code.
PROCESSES = multiprocessing.get_context("forkserver")
SAVE_EVERY_STEP = ["resume.every_minutes=0", "trainer.log_every_n_steps=1"]


def result_of(run: RunFolder) -> dict[str, Any]:
    """Everything that a finished run produced, less how long it took."""
    summary = asdict(run.read_summary() or Summary())
    return {
        "summary": {k: v for k, v in summary.items() if k not in ("seconds", "shared")},
        "history": [
            {k: v for k, v in line.items() if k != "seconds"} for line in run.read_metrics()
        ],
        "adapters": {
            str(file.relative_to(run.adapters_path)): file.read_bytes()
            for file in run.adapters_path.glob("[!.]*/*")
        },
        "predictions": {
            file.stem: run.read_predictions(file.stem)
            for file in run.predictions_path("final").parent.glob("*.jsonl")
        },
    }


def differences(one: RunFolder, other: RunFolder) -> list[str]:
    theirs = result_of(other)
    return [part for part, ours in result_of(one).items() if ours != theirs[part]]


def train(run: RunFolder, overrides: list[str]) -> None:
    sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    eartune.train(overrides, folder=run.path)


def start(run: RunFolder, overrides: list[str]) -> multiprocessing.process.BaseProcess:
    process = PROCESSES.Process(target=train, args=(run, [*overrides, *SAVE_EVERY_STEP]))
    process.start()
    return process


def run_to_the_end(run: RunFolder, overrides: list[str]) -> None:
    process = start(run, overrides)
    process.join()
    if process.exitcode:
        sys.exit(f"The run in {run.path} failed.")


def logged_step(run: RunFolder) -> int:
    lines = run.read_metrics()
    return int(lines[-1]["step"]) if lines else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    PROCESSES.set_forkserver_preload(["eartune.fit.recipe", "eartune.api.models"])
    whole, killed = RunFolder(options.folder / "whole"), RunFolder(options.folder / "killed")

    run_to_the_end(whole, options.overrides)
    lines, draw = whole.read_metrics(), random.Random(options.seed)
    steps = logged_step(whole)
    step_seconds = (lines[-1]["seconds"] - lines[0]["seconds"]) / steps
    start_up_seconds = 2 * lines[0]["seconds"]
    for target in sorted(draw.randrange(int(0.9 * steps)) for _ in range(options.kills)):
        process = start(killed, options.overrides)
        # A target that has been passed already puts the kill into starting up and resuming.
        deadline = time.monotonic() + draw.uniform(0, start_up_seconds)
        passed = logged_step(killed)
        while process.is_alive() and logged_step(killed) <= max(target, passed):
            if target <= passed and time.monotonic() > deadline:
                break
            time.sleep(step_seconds / 10)
        time.sleep(draw.uniform(0, 1.5 * step_seconds))
        process.kill()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            sys.exit("The run ended before all kills had landed. Make it longer.")
        print(f"killed after step {logged_step(killed)} of {steps}", flush=True)
    run_to_the_end(killed, options.overrides)

    found = differences(whole, killed)
    print(f"Killed {options.kills} times. Differences: {', '.join(found) or 'none'}.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
