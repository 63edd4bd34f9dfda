"""What release 0.1 (commit bdbd5ad) offered and stored. Its files must never be made again."""

import json
import shutil
from pathlib import Path

from eartune.runs import RunFolder
from tests.support.runs import PROJECT

FOLDER = PROJECT / "tests" / "fixtures" / "release-0.1"
INTERFACE = json.loads((FOLDER / "interface.json").read_text())
# By folder: the command that started it, and each cell's step losses when left to finish.
RUNS = json.loads((FOLDER / "runs.json").read_text())
# The defaults that have changed since.
DEFAULTS = [
    "model.window=fitted",
    "averaging=none",
    "adapter.decoder_scale=1",
    "scheduler=cosine",
    "scheduler.warmup_steps=20",
    "callbacks.early_stopping.patience=5",
]
LOSS_TOLERANCE = 1e-3  # relative: another processor or torch rounds differently


def copy_of(name):
    """The stored folder, copied into the working folder."""
    return Path(shutil.copytree(FOLDER / name, name))


def arguments(name):
    command = RUNS[name]["command"]
    return [*command, f"hydra.{'sweep' if '-m' in command else 'run'}.dir={name}"]


def step_losses(path):
    return [line["train/loss"] for line in RunFolder(path).read_metrics() if "train/loss" in line]
