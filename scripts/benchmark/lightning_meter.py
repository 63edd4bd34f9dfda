"""The meter as a callback, which an override adds to an ordinary eartune run."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from scripts.benchmark.meter import Meter


class MeterCallback(Callback):
    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._meter = Meter(module.recognizer.model)
        self._meter.watch_passes(module.recognizer.passes)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == 0:  # the base model's score is behind us
            self._meter.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._meter.step_ended()

    def on_validation_end(self, trainer: Trainer, _: Any) -> None:
        self._meter.validation_ended(float(trainer.callback_metrics["val/wer"]))
        self._meter.write(Path(trainer.default_root_dir) / "laps.json")
