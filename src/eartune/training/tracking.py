"""Telling the user's loggers about a run: its config, its history so far and its result."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from eartune.errors import EartuneError
from eartune.runs import RunFolder, Summary
from eartune.runs.settings import flatten

log = logging.getLogger(__name__)

SAMPLE_TRANSCRIPTS = 50
WANDB_MODES = ("offline", "online", "disabled")


class WandbRunLogger(WandbLogger):
    """Lightning's logger, less two arguments that make wandb warn, and unable to end a run."""

    def __init__(self, mode: str = "offline", **options: Any) -> None:
        if mode not in WANDB_MODES:
            raise EartuneError(f"logger.wandb.mode={mode} is not one of {', '.join(WANDB_MODES)}.")
        super().__init__(mode=mode, **options)
        del self._wandb_init["anonymous"]
        if mode != "online":
            del self._wandb_init["resume"]
        self.is_lost = False

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self.is_lost:
            with self.surviving():
                super().log_metrics(metrics, step)

    @contextmanager
    def surviving(self) -> Iterator[None]:
        """Slurm's SIGTERM also ends W&B's helper process, just when the run has to save."""
        try:
            yield
        except Exception as error:
            self.is_lost = True
            log.warning(f"W&B gets no more of this run ({error}). metrics.jsonl has all of it.")
            with suppress(Exception):
                import wandb  # slow, so not for runs with other loggers

                wandb.teardown(exit_code=1)  # or it would try again at exit, with a traceback


class Tracking:
    def __init__(
        self, folder: RunFolder, loggers: Sequence[Logger], config: Mapping[str, Any]
    ) -> None:
        self.loggers = loggers
        self._folder = folder
        self._config = config
        self._started = False

    def start(self, summary: Summary) -> None:
        if self._started:
            return
        self._started = True
        history = self._folder.read_metrics()
        for logger in self.loggers:
            logger.log_hyperparams(
                {**self._config, "effective": summary.schedule, "shared": summary.shared}
            )
            # Only a run resumed online still has its curves; any other log starts empty.
            if isinstance(logger, WandbLogger) and logger.experiment.resumed:
                continue
            for line in history:
                values = {k: v for k, v in line.items() if v is not None}
                step = int(values.pop("step"))
                logger.log_metrics(values, step)
            logger.save()

    def finish(self, summary: Summary) -> None:
        if not self._started:
            return
        self._started = False
        for logger in self.loggers:
            if isinstance(logger, WandbRunLogger):
                if not logger.is_lost:
                    with logger.surviving():
                        self._finish_wandb(logger, summary)
            elif isinstance(logger, WandbLogger):
                self._finish_wandb(logger, summary)
            else:
                logger.finalize("success" if summary.finished else "failed")

    def _finish_wandb(self, logger: WandbLogger, summary: Summary) -> None:
        run = logger.experiment
        result = {k: v for k, v in flatten(asdict(summary)).items() if v is not None}
        run.summary.update({key.replace(".", "/"): value for key, value in result.items()})
        if summary.finished:
            logger.log_table("transcripts", *self._sample_transcripts(), step=summary.steps)
            if summary.adapter and not run.offline and not run.disabled:
                adapter = os.fspath(self._folder.path / summary.adapter)
                run.log_artifact(adapter, name=f"adapter-{run.id}", type="model")
        # Without this a multirun's jobs merge into one run, and a crash looks finished.
        run.finish(exit_code=0 if summary.finished else 1)

    def _sample_transcripts(self) -> tuple[list[str], list[list[Any]]]:
        before, after = (self._folder.read_predictions(name) for name in ("baseline", "final"))
        pairs = list(zip(before, after, strict=True))
        rows = [
            [new.id, new.reference, old.hypothesis, new.hypothesis, new.word_errors]
            for old, new in pairs[:: max(len(pairs) // SAMPLE_TRANSCRIPTS, 1)][:SAMPLE_TRANSCRIPTS]
        ]
        return ["id", "reference", "before", "after", "errors after"], rows
