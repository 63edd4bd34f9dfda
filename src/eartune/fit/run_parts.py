"""What belongs to one run folder: its callbacks, loggers and records."""

import secrets
import time
from dataclasses import replace

from eartune.callbacks import AdapterCheckpoint
from eartune.config import RunRequest, Training
from eartune.corpora import audio_fingerprint
from eartune.fit.build import Trajectory, build_callbacks, build_loggers
from eartune.fit.interruption import SignalWatch
from eartune.fit.metrics_file import MetricsFile
from eartune.fit.recorder import RunRecorder
from eartune.fit.reporting import Tracking
from eartune.fit.resume import ResumeCheckpoint, ResumeSettings
from eartune.fit.stopwatch import Stopwatch
from eartune.runs import Summary
from eartune.runs.provenance import describe_environment


class RunParts:
    """A run's callbacks, loggers, recorder and checkpoint.

    Making them writes nothing, so a resume that is refused leaves the folder as it was.
    """

    def __init__(
        self,
        request: RunRequest,
        trajectory: Trajectory,
        training: Training,
        signals: SignalWatch,
    ) -> None:
        self.request = request
        self._trajectory = trajectory
        folder, config, module = request.folder, request.config, trajectory.module
        self._run_id = (folder.read_provenance() or {}).get("id") or secrets.token_hex(6)
        self.callbacks = build_callbacks(config, module.monitor)
        best_checkpoint = self._best_checkpoint()
        stopwatch = Stopwatch(head_start_seconds=time.perf_counter() - training.started_at)
        self.loggers = build_loggers(request, self._run_id)
        self.metrics_file = MetricsFile(folder, module, stopwatch)
        self.recorder = RunRecorder(
            folder,
            Summary(
                monitor=module.monitor.removeprefix("val/"),
                direction=module.direction_of(module.monitor),
                shared=training.is_shared,
            ),
            best_checkpoint,
            trajectory.scorer,
            Tracking(folder, self.loggers, config),
            stopwatch,
        )
        settings = ResumeSettings(folder, config, trajectory.resume_facts())
        self.resume = ResumeCheckpoint(folder, settings, signals, **config["resume"])

    def write_origins(self) -> None:
        """Write the config, the overrides and the provenance of this start."""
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
                "detected_languages": trajectory.data.detector.detected,
                "audio": trajectory.data.fingerprints(audio_fingerprint),
                "excluded": dict(trajectory.data.excluded),
                "overlapping": trajectory.data.overlapping,
                "reasons_for_doubt": trajectory.data.reasons_for_doubt,
                "samples_validation": trajectory.data.samples_validation,
            }
        )
        request.folder.write_labels(trajectory.restyled_labels)
        trajectory.data.training_clips.write(request.folder.path)

    def _best_checkpoint(self) -> AdapterCheckpoint:
        """The callback that keeps the run's `adapters/best`; added if the config has none."""
        savers = [c for c in self.callbacks if isinstance(c, AdapterCheckpoint)]
        own_folder = self.request.folder.adapters_path.resolve()
        best_checkpoint = next(
            (
                s
                for s in savers
                if s.monitor and (not s.dirpath or s.dirpath.resolve() == own_folder)
            ),
            None,
        )
        if best_checkpoint is None:
            best_checkpoint = AdapterCheckpoint(
                monitor=self._trajectory.module.monitor,
                every_epoch=False,
                threshold=savers[0].threshold if savers else None,
            )
            self.callbacks.append(best_checkpoint)
        for saver in [*savers, best_checkpoint]:
            saver.whole_model = self._trajectory.whole_model
        return best_checkpoint
