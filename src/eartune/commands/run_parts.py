"""What belongs to one run folder: its callbacks, loggers and records."""

import os
import secrets
import time
from dataclasses import replace
from pathlib import Path

from hydra.utils import get_object
from lightning.pytorch.loggers import Logger, WandbLogger

from eartune.callbacks import AdapterCheckpoint
from eartune.callbacks.recorder import RunRecorder
from eartune.callbacks.resume import ResumeCheckpoint
from eartune.commands.assembly import Config, Trajectory, build_callbacks
from eartune.config import RunRequest, build
from eartune.runs import Summary
from eartune.runs.provenance import describe_environment
from eartune.training.interruption import SignalWatch
from eartune.training.metrics_file import MetricsFile
from eartune.training.resume_settings import ResumeSettings
from eartune.training.stopwatch import Stopwatch
from eartune.training.tracking import Tracking


class RunParts:
    """Building these writes nothing, so a resume that is refused leaves the folder as it was."""

    def __init__(
        self,
        request: RunRequest,
        trajectory: Trajectory,
        signals: SignalWatch,
        started_at: float,
        shared: bool = False,
    ) -> None:
        self.request = request
        self._trajectory = trajectory
        folder, config, module = request.folder, request.config, trajectory.module
        self._run_id = (folder.read_provenance() or {}).get("id") or secrets.token_hex(6)
        self.callbacks = build_callbacks(config, module.monitor)
        keeper = self._keeper_of_best()
        stopwatch = Stopwatch(head_start_seconds=time.perf_counter() - started_at)
        self.loggers = self._build_loggers()
        self.metrics_file = MetricsFile(folder, module, stopwatch)
        self.recorder = RunRecorder(
            folder,
            Summary(monitor="cer" if module.monitor == "val/cer" else "wer", shared=shared),
            keeper,
            trajectory.scorer,
            Tracking(folder, self.loggers, config),
            stopwatch,
        )
        settings = ResumeSettings(config, trajectory.resume_facts())
        self.resume = ResumeCheckpoint(folder, settings, signals, **config["resume"])

    def write_origins(self) -> None:
        request, trajectory = self.request, self._trajectory
        recognizer = trajectory.module.recognizer
        # First, or a kill could leave an old finished summary beside a new config.
        if (summary := request.folder.read_summary()) and summary.finished:
            request.folder.write_summary(replace(summary, status="running", reason=Summary.reason))
        request.folder.write_config(request.config, request.overrides)
        request.folder.write_provenance(
            {
                "id": self._run_id,
                **describe_environment(),
                "precision": trajectory.trainer.precision,
                "bf16_steps": trajectory.module.bf16_steps,
                "model": {
                    "name": recognizer.name,
                    "revision": recognizer.revision,
                    "fingerprint": recognizer.fingerprint,
                },
                "corpora": trajectory.data.fingerprints(),
                "data": trajectory.data.sizes(),
                "languages": trajectory.languages(),
            }
        )

    def _keeper_of_best(self) -> AdapterCheckpoint:
        """Whatever `callbacks=` selects, something keeps `adapters/best` in the run folder."""
        savers = [c for c in self.callbacks if isinstance(c, AdapterCheckpoint)]
        own_folder = self.request.folder.adapters_path.resolve()
        keeper = next(
            (
                s
                for s in savers
                if s.monitor and (not s.dirpath or s.dirpath.resolve() == own_folder)
            ),
            None,
        )
        if keeper is None:
            keeper = AdapterCheckpoint(
                monitor=self._trajectory.module.monitor,
                every_epoch=False,
                threshold=savers[0].threshold if savers else None,
            )
            self.callbacks.append(keeper)
        for saver in [*savers, keeper]:
            saver.whole_model = self._trajectory.whole_model
        return keeper

    def _build_loggers(self) -> list[Logger]:
        path = self.request.folder.path.resolve()
        loggers = []
        for name, node in (self.request.config.get("logger") or {}).items():
            if node is None:
                continue
            defaults: dict[str, str | None] = {"save_dir": os.fspath(path)}
            if _is_wandb(node):
                defaults |= {"id": self._run_id, "name": path.name, "group": _sweep_name(path)}
            unset = {key: value for key, value in defaults.items() if node.get(key) is None}
            loggers.append(build(f"logger.{name}", node, **unset))
        return loggers


def _is_wandb(node: Config) -> bool:
    target = get_object(node["_target_"])
    return isinstance(target, type) and issubclass(target, WandbLogger)


def _sweep_name(run_path: Path) -> str | None:
    return run_path.parent.name if (run_path.parent / "multirun.yaml").exists() else None
