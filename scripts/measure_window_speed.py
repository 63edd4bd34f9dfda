"""Time training steps with the fitted window and the full one, on the same batches.

python scripts/measure_window_speed.py data=corpus data.root=CORPUS [OVERRIDES...]
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from lightning.pytorch import Callback, Trainer

from eartune.commands.assembly import build_trainer, build_trajectory
from eartune.commands.messages import quieten_libraries
from eartune.commands.train import CONFIG_FOLDER
from eartune.instantiation import resolved


class StepClock(Callback):
    """From one step's end to the next, so that loading and the optimiser count too."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.ends.append(time.perf_counter())


def seconds_per_step(overrides: list[str], steps: int) -> float:
    limits = [f"trainer.max_steps={steps + 1}", "trainer.limit_val_batches=0"]  # one to warm up
    with initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        config = resolved(compose("train", [*overrides, *limits]))
    with tempfile.TemporaryDirectory() as folder:
        trajectory = build_trajectory(config, build_trainer(config, Path(folder)))
        clock = StepClock()
        trajectory.trainer.callbacks.append(clock)  # type: ignore[attr-defined]
        trajectory.trainer.fit(trajectory.module, datamodule=trajectory.data)
    return (clock.ends[-1] - clock.ends[0]) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    quieten_libraries()
    fitted, full = (
        seconds_per_step([*options.overrides, f"model.window={window}"], options.steps)
        for window in ("fitted", "full")
    )
    print(f"Seconds per step, over {options.steps} steps: fitted {fitted:.2f}, full {full:.2f}.")
    print(f"The fitted window is {full / fitted:.1f} times faster.")


if __name__ == "__main__":
    main()
