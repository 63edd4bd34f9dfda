"""What a run is made from: its config, code, hardware, model and clips."""

import functools
import os
import platform
import subprocess
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from eartune.corpora import audio_fingerprint
from eartune.fit.restyler import restyled_lines
from eartune.fit.scoring import Scorer
from eartune.runs import Summary
from eartune.runs.request import Run
from eartune.training.datamodule import SpeechDataModule

_PACKAGES = ("eartune", "torch", "lightning", "transformers", "peft", "jiwer", "hydra-core")


def record_start(run: Run, run_id: str, scorer: Scorer) -> None:
    """Write all that into the run's folder, at each start."""
    folder, data, recognizer = run.folder, scorer.data, scorer.module.recognizer
    # First, or a kill could leave an old finished summary beside a new config.
    if (summary := folder.read_summary()) and summary.finished:
        folder.write_summary(replace(summary, status="running", reason=Summary.reason))
    folder.write_config(run.config, run.overrides)
    folder.write_provenance(
        {
            "id": run_id,
            **_code(),
            "hardware": _hardware(),
            "precision": scorer.trainer.precision,
            "bf16_steps": scorer.module.bf16_steps,
            "model": {
                "name": recognizer.name,
                "revision": recognizer.revision,
                "fingerprint": recognizer.fingerprint,
            },
            "corpora": data.fingerprints(),
            "data": data.sizes(),
            **({"folds": data.fold_count} if data.folds else {}),
            "languages": _languages(data),
            "detected_languages": data.detector.detected,
            "audio": data.fingerprints(audio_fingerprint),
            "excluded": dict(data.excluded),
            "overlapping": data.overlapping,
            "reasons_for_doubt": data.reasons_for_doubt,
            "samples_validation": data.samples_validation,
        }
    )
    folder.write_labels(list(restyled_lines(data)))
    data.training_clips.write(folder.path)


def resume_facts(scorer: Scorer) -> dict[str, Any]:
    """What the config's keys have led to, and must lead to again for a run to be resumed."""
    data = scorer.data
    clips, audio = data.fingerprints(), data.fingerprints(audio_fingerprint)
    sounds = {"noise": data.conditions.noise, "rooms": data.conditions.rooms}
    return {
        "model.name (its weights)": scorer.module.recognizer.fingerprint,
        **{f"data.root or data.{role} (its clips)": clips[role] for role in clips},
        **{f"data.root or data.{role} (its audio)": audio[role] for role in audio},
        "data.language": _languages(data),
        "data.monitor": data.val_sets.index(data.monitored_set),
        "data.weight or data.extra (the weights)": [source.weight for source in data.sources],
        **{f"data.{key} (its files)": own and own.fingerprint for key, own in sounds.items()},
        "replay.root (its clips)": scorer.general.clips.fingerprint(),
        "trainer.devices (over all nodes)": scorer.trainer.world_size,
    }


def _languages(data: SpeechDataModule) -> list[list[str]]:
    return [sorted(set(clips.languages.values())) for clips in data.train_sets]


@functools.cache
def _code() -> dict[str, Any]:
    """Looked up once, since a process goes on running what it has imported."""
    packages = {name: metadata.version(name) for name in _PACKAGES}
    return {"versions": {"python": platform.python_version(), **packages}, "commit": _commit()}


def _hardware() -> dict[str, Any]:
    return {
        "platform": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
    }


def _commit() -> str | None:
    checkout = Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.check_output(command, cwd=checkout, text=True, timeout=10).strip()
    except (OSError, subprocess.SubprocessError):
        return None
