"""A live display of training, validation and scoring."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from eartune.batching.clip_set import ClipSet
from eartune.batching.loading import AudioBatch
from eartune.callbacks.monitoring import is_training_validation
from eartune.callbacks.progress_view import CorpusRow, LogScreen, ProgressView, Task, open_screen
from eartune.console import printable
from eartune.scoring.metrics import format_metric, metric_title
from eartune.training.datamodule import SpeechDataModule
from eartune.training.loops import LoopCallback, epoch_number, just_logged
from eartune.training.module import SpeechModule

SMOOTHING = 0.9


class TerminalProgress(LoopCallback, ProgressBar):
    """Redraws in a terminal or notebook; elsewhere prints a line every `log_spacing_seconds`."""

    def __init__(self, log_spacing_seconds: float = 30.0) -> None:
        super().__init__()
        self.log_spacing_seconds = log_spacing_seconds
        self._enabled = True
        self._screen: LogScreen | None = None
        self._view = ProgressView()
        self._rows_of_step: list[CorpusRow] = []  # one for each batch whose loss is still to come

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        LoopCallback.setup(self, trainer, pl_module, stage)
        ProgressBar.setup(self, trainer, pl_module, stage)  # disables it on all ranks but 0

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = getattr(trainer, "datamodule", None)
        self._view = ProgressView()
        self._began: tuple[float, int] | None = None  # the time and step of the first batch
        if isinstance(data, SpeechDataModule):
            self._view.corpora = {s.name: CorpusRow() for s in [*data.train_sets, *data.val_sets]}
            for role, clip_sets in (("train", data.train_sets), ("val", data.val_sets)):
                self._print(f"{role:<6}{'; '.join(map(_describe, clip_sets))}")
            if data.final_split == "test":
                self._print(f"test  {_describe(data.final_set)}")
        sizes = [(p.numel(), p.requires_grad) for p in pl_module.parameters()]
        trainable, total = sum(n for n, trains in sizes if trains), sum(n for n, _ in sizes)
        self._print(
            f"model {trainable:,} of {total:,} parameters train, on {trainer.world_size} x "
            f"{pl_module.device.type}, {trainer.precision}"
            + (" with steps in bf16" if getattr(pl_module, "bf16_steps", False) else "")
        )

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._batch_ended_at = time.monotonic()
        self._began = self._began or (self._batch_ended_at, trainer.global_step)
        self._update_training(trainer)
        self._show(is_news=True)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        view, now, row = self._view, time.monotonic(), CorpusRow()
        if isinstance(batch, AudioBatch):
            row, plan = view.corpora.setdefault(batch.corpus_name, row), batch.plan
            row.epoch = str(plan.corpus_epoch + 1)
            row.position = f"{plan.corpus_batch + 1}/{plan.corpus_batches}"
            rate = batch.audio_seconds * trainer.world_size / max(now - self._batch_ended_at, 1e-6)
            view.audio_seconds_per_second = _smoothed(view.audio_seconds_per_second, rate)
        self._batch_ended_at = now
        self._rows_of_step.append(row)
        if losses := _losses(outputs, trainer):
            for own, loss in zip(self._rows_of_step[-len(losses) :], losses, strict=False):
                view.loss, own.loss = _smoothed(view.loss, loss), _smoothed(own.loss, loss)
            self._rows_of_step.clear()

    def on_step_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._update_training(trainer)
        self._show()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        batches = (
            trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        )
        if self._view.training:
            self._update_training(trainer)
        self._start_scoring("validating", sum(batches))

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_scoring("testing", sum(trainer.num_test_batches))

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        if self._view.scoring:
            self._view.scoring.done += 1
        self._show()

    on_test_batch_end = on_validation_batch_end

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._view.scoring = None
        self._batch_ended_at = time.monotonic()
        if not is_training_validation(trainer):
            return
        metrics = just_logged(trainer)
        rate = getattr(pl_module, "monitor", "val/wer").rpartition("/")[2]
        for name, row in self._view.corpora.items():
            alone = len(trainer.num_val_batches) == 1 and name == _monitored_name(trainer)
            if (value := metrics.get(f"val/{rate}" if alone else f"val/{name}/{rate}")) is not None:
                row.validation = f"{metric_title(rate)} {format_metric(rate, value)}"
        own = [m.name for m in pl_module.metrics] if isinstance(pl_module, SpeechModule) else []
        where = f"epoch {epoch_number(trainer)}, step {trainer.global_step}"
        self._print(f"{where}: {_validation_figures(metrics, rate, own)}")

    def on_scoring_progress(self, trainer: Trainer, title: str, done: int, total: int) -> None:
        if done == 0:
            self._print(f"Scoring {title}.")
        self._view.scoring = Task("scoring", done, total) if done < total else None
        self._show(is_news=done in (0, total))

    def on_train_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._view.training = None

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._screen:
            self._screen.close()
        self._screen, self._view = None, ProgressView()

    on_exception = teardown

    def _update_training(self, trainer: Trainer) -> None:
        view, step = self._view, trainer.global_step
        planned = trainer.estimated_stepping_batches
        total = int(planned) if 0 < planned < math.inf else None
        of_epochs = f"/{trainer.max_epochs}" if (trainer.max_epochs or -1) > 0 else ""
        view.training = Task(f"epoch {epoch_number(trainer)}{of_epochs}, step", step, total)
        if trainer.optimizers:
            scale = getattr(trainer.lightning_module, "lr_scale", 1.0)
            view.learning_rate = trainer.optimizers[0].param_groups[0]["lr"] * scale
        if total and self._began and step > self._began[1]:
            seconds_per_step = (time.monotonic() - self._began[0]) / (step - self._began[1])
            view.seconds_left = seconds_per_step * (total - step)
        if stopper := trainer.early_stopping_callback:
            view.patience = f"{stopper.wait_count}/{stopper.patience}"

    def _start_scoring(self, title: str, batches: float) -> None:
        self._view.scoring = Task(title, 0, None if math.isinf(batches) else int(batches))
        self._show(is_news=True)

    def _show(self, *, is_news: bool = False) -> None:
        if self._enabled:
            self._screen = self._screen or open_screen(self.log_spacing_seconds)
            self._screen.show(self._view, is_news=is_news)

    def _print(self, line: str) -> None:
        if self._enabled:
            print(printable(line), flush=True)


def _describe(clips: ClipSet) -> str:
    hours = clips.durations_seconds.sum() / 3600
    return f"{clips.name}: {len(clips):,} clips, {hours:.2f} h"


def _monitored_name(trainer: Trainer) -> str | None:
    return getattr(getattr(trainer, "datamodule", None), "monitored_name", None)


def _losses(outputs: Any, trainer: Trainer) -> list[float]:
    """Those of the latest batches. The module fetches its own from the device once in a step."""
    module = trainer.lightning_module
    if not isinstance(outputs, Mapping) or "loss" not in outputs:
        return []
    if "mean_loss" in outputs and isinstance(module, SpeechModule):
        return module.batch_losses
    # Lightning has divided "loss" by the number of accumulated batches.
    return [float(outputs["loss"]) * trainer.accumulate_grad_batches]


def _smoothed(average: float | None, value: float | None) -> float | None:
    if average is None or value is None:
        return average if value is None else value
    return SMOOTHING * average + (1 - SMOOTHING) * value


def _validation_figures(metrics: Mapping[str, float], rate: str, own: Sequence[str]) -> str:
    if f"val/{rate}" not in metrics:
        return ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
    figures = [
        f"{metric_title(r)} {format_metric(r, metrics[f'val/{r}'])}"
        for r in ("wer", "cer", *own)
        if f"val/{r}" in metrics
    ]
    if "val/loss" in metrics:
        figures.append(f"loss {metrics['val/loss']:.3f}")
    if metrics.get("val/runaways"):
        figures.append(f"{metrics['val/runaways']:.0f} runaway")
    named = [
        f"{key.removeprefix('val/').removesuffix(f'/{rate}')} {format_metric(rate, value)}"
        for key, value in metrics.items()
        if key.endswith(f"/{rate}") and key != f"val/{rate}"
    ]
    return ", ".join(figures) + (f" ({', '.join(named)})" if named else "")
