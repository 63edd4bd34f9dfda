"""Time training steps with the fitted window and the full one, on the same batches.

python scripts/measure_window_speed.py data=corpus data.root=CORPUS [OVERRIDES...]

The corpus must have more batches than --steps, or a validation would be timed too.
"""

import argparse
import tempfile
import time
from itertools import pairwise
from statistics import mean
from typing import Any

from lightning.pytorch import Callback, Trainer

import eartune
from eartune.batching.loading import AudioBatch


class StepClock(Callback):
    """From one step's end to the next, so that loading and the optimiser count too."""

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.joined: list[bool] = []

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: AudioBatch, batch_idx: int
    ) -> None:
        self.ends.append(time.perf_counter())
        self.joined.append(batch.plan.style.is_joined)

    def step_seconds(self, *, with_joined: bool) -> list[float]:
        steps = zip(pairwise(self.ends), self.joined[1:], strict=True)
        return [end - start for (start, end), joined in steps if with_joined or not joined]


def time_steps(overrides: list[str], steps: int) -> StepClock:
    limits = [f"trainer.max_steps={steps + 1}", "logger=none"]  # one step to warm up
    clock = StepClock()
    with tempfile.TemporaryDirectory() as folder:
        eartune.train([*overrides, *limits], folder=folder, callbacks=[clock])
    return clock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    # Fitted on both sides of full, since a shared machine's speed drifts.
    clocks = [
        time_steps([*options.overrides, f"model.window={window}"], options.steps)
        for window in ("fitted", "full", "fitted")
    ]
    # A joined batch nearly fills the full window, so fitting saves little there.
    for title, with_joined in (("All steps", True), ("Steps without joined clips", False)):
        before, full, after = (clock.step_seconds(with_joined=with_joined) for clock in clocks)
        if full:
            print(
                f"{title} ({len(full)}): fitted {mean(before):.2f} s and {mean(after):.2f} s, "
                f"full {mean(full):.2f} s: {mean(full) / mean(before + after):.1f} times faster."
            )


if __name__ == "__main__":
    main()
