"""What a run logs to: `metrics.jsonl`, and the config's loggers, which also get its result."""

import hashlib
import json
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from eartune.adapters.loading import is_adapter
from eartune.config.building import build, build_partial
from eartune.fit.stopwatch import Stopwatch
from eartune.runs import FORMAT, RunFolder, Summary
from eartune.runs.folder import SWEEP_FILE
from eartune.runs.privacy import without_local_paths
from eartune.runs.request import Run
from eartune.runs.roles import setting_key
from eartune.runs.settings import Config, flatten
from eartune.training.loops import epoch_number
from eartune.training.tracking import WandbRunLogger

log = logging.getLogger(__name__)

SAMPLE_TRANSCRIPTS = 50


class MetricsFile(Logger):
    def __init__(self, folder: RunFolder, module: LightningModule, stopwatch: Stopwatch) -> None:
        self._folder = folder
        self._module = module
        self._stopwatch = stopwatch

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> int:
        return FORMAT

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in `.hydra/config.yaml`."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        line = {
            "step": self._module.global_step,
            "epoch": epoch_number(self._module.trainer),
            "seconds": self._stopwatch.seconds()["total"],
        }
        # JSON has no NaN or infinity.
        values = {
            name: float(value) if math.isfinite(value) else None
            for name, value in sorted(metrics.items())
            if name not in line
        }
        self._folder.append_metrics({**line, **values})


class RunningFigures:
    """What W&B gets beside each line of metrics: the run's own seconds, and its best so far."""

    def __init__(self, summary: Summary, stopwatch: Stopwatch | None) -> None:
        self._monitor = summary.monitor
        self._better = max if summary.direction == "max" else min
        self._stopwatch = stopwatch
        self._best: float | None = None

    def __call__(self, metrics: Mapping[str, float]) -> dict[str, float]:
        figures = {"seconds": self._stopwatch.seconds()["total"]} if self._stopwatch else {}
        if (value := metrics.get(f"val/{self._monitor}")) is not None:
            self._best = value if self._best is None else self._better(self._best, value)
            figures[f"val/best_{self._monitor}"] = self._best
        return figures


class Tracking:
    def __init__(self, folder: RunFolder, loggers: Sequence[Logger], config: Config) -> None:
        self.loggers = loggers
        self._folder = folder
        self._config = config
        self._started = False

    def start(self, summary: Summary, stopwatch: Stopwatch | None = None) -> None:
        """Give each logger the config, and as much of the run's history as it lacks.

        `stopwatch` times the lines that are still to come; those of the history have their times.
        """
        if self._started:
            return
        self._started = True
        history = self._folder.read_metrics()
        for logger in self.loggers:
            facts = {"effective": summary.schedule, "shared": summary.shared}
            config = without_local_paths(self._config)
            logger.log_hyperparams({**config, **facts, "setting": self._setting_id()})
            last_step, running = _last_step_in(logger), RunningFigures(summary, stopwatch)
            if isinstance(logger, WandbRunLogger):
                logger.derive_metrics = running
            for line in history:
                values = {k: v for k, v in line.items() if v is not None}
                running(values)
                if (step := int(values.pop("step"))) > last_step:
                    logger.log_metrics(values, step)
            logger.save()

    def close(self, summary: Summary) -> None:
        """Give the loggers a run's result, which is in its folder whatever they do."""
        try:
            if summary.status not in ("interrupted", "waiting"):
                self.start(summary)
            self._finish(summary)
        except Exception as error:
            log.warning(f"A logger failed to record the result: {error}")

    def _finish(self, summary: Summary) -> None:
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
                logger.finalize("success" if summary.is_at_rest else "failed")

    def _setting_id(self) -> str:
        """Equal for runs that differ in nothing but their seed."""
        clips = (self._folder.read_provenance() or {}).get("corpora")
        text = json.dumps([setting_key(self._config), clips])
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    def _finish_wandb(self, logger: WandbLogger, summary: Summary) -> None:
        run = logger.experiment
        result = {k: v for k, v in flatten(asdict(summary)).items() if v is not None}
        if summary.status == "failed":
            result["reason"] = "See its train.log."  # an error may quote a clip
        result = without_local_paths(result)
        run.summary.update({key.replace(".", "/"): value for key, value in result.items()})
        run.summary.update(self._best_validation(summary))
        if summary.finished and isinstance(logger, WandbRunLogger):
            if logger.upload_transcripts:
                logger.log_table("transcripts", *self._sample_transcripts(), step=summary.steps)
            adapter = self._folder.path / str(summary.adapter)
            logger.upload_model(adapter, is_whole=not is_adapter(adapter))
        # Without this a multirun's jobs merge into one run, and a crash looks finished.
        run.finish(exit_code=0 if summary.is_at_rest else 1)

    def _best_validation(self, summary: Summary) -> dict[str, float]:
        """W&B's table of runs would otherwise show the last validation, which was not kept."""
        if summary.stands_for_base:  # whose validation is in no line
            figures = (summary.baseline_validation or {}).items()
            return {f"val/{k}": v for k, v in figures if isinstance(v, int | float)}
        step = summary.best and summary.best["step"]
        lines = (line for line in self._folder.read_metrics() if line["step"] == step)
        return {k: v for line in lines for k, v in line.items() if k.startswith("val/")}

    def _sample_transcripts(self) -> tuple[list[str], list[list[Any]]]:
        before, after = (self._folder.read_predictions(name) for name in ("baseline", "final"))
        pairs = list(zip(before, after, strict=True))
        rows = [
            [new.id, new.reference, old.hypothesis, new.hypothesis, new.word_errors]
            for old, new in pairs[:: max(len(pairs) // SAMPLE_TRANSCRIPTS, 1)][:SAMPLE_TRANSCRIPTS]
        ]
        return ["id", "reference", "before", "after", "errors after"], rows


def _last_step_in(logger: Logger) -> float:
    """Only a run resumed online still has curves, and not those of an attempt that went offline."""
    run = logger.experiment if isinstance(logger, WandbLogger) else None
    if run is None or not run.resumed:
        return -math.inf
    return float(run.summary.get("trainer/global_step", math.inf if run.step else -math.inf))


def build_loggers(run: Run, run_id: str) -> list[Logger]:
    """Make the config's loggers, writing into the run's folder unless it says otherwise."""
    path = run.folder.path.resolve()
    sweep_name = path.parent.name if (path.parent / SWEEP_FILE).exists() else None
    loggers = []
    for name, node in (run.config.get("logger") or {}).items():
        if node is None:
            continue
        defaults: dict[str, str | None] = {"save_dir": os.fspath(path)}
        kind = build_partial(f"logger.{name}", node).func
        if isinstance(kind, type) and issubclass(kind, WandbLogger):
            defaults |= {"id": run_id, "name": path.name, "group": sweep_name}
        unset = {key: value for key, value in defaults.items() if node.get(key) is None}
        loggers.append(build(f"logger.{name}", node, **unset))
    return loggers
