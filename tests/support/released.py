"""What the releases of format 1 offered and stored. Their files must never be made again."""

import json
import shutil
from pathlib import Path

from eartune.runs import RunFolder, Summary
from tests.support import tiny
from tests.support.runs import PROJECT

FOLDER = PROJECT / "tests" / "fixtures" / "release-0.1"  # commit bdbd5ad
LATER_FOLDER = PROJECT / "tests" / "fixtures" / "release-8d7d09a"
INTERFACE = json.loads((FOLDER / "interface.json").read_text())
# By folder: the command that started it, and each cell's step losses when left to finish.
RUNS = json.loads((FOLDER / "runs.json").read_text())
LATER_RUNS = json.loads((LATER_FOLDER / "runs.json").read_text())
# The defaults that have changed since.
DEFAULTS = [
    "model.window=fitted",
    "averaging=none",
    *("replay=none", "data.restyle=false", "data.silence_share=0.1", "data.silence_noise=0"),
    "adapter.decoder_scale=1",
    "scheduler=cosine",
    "scheduler.warmup_steps=20",
    "callbacks.early_stopping.patience=5",
]
LOSS_TOLERANCE = 1e-3  # relative: another processor or torch rounds differently


def copy_of(name, folder=FOLDER):
    """The stored folder, copied into the working folder."""
    return Path(shutil.copytree(folder / name, name))


def let_use_the_fitted_window(path):
    """Make a new folder one that has begun, since only those may."""
    RunFolder(path).write_summary(Summary(schedule={"validation_interval": 1}))


def arguments(name, runs=RUNS):
    command = runs[name]["command"]
    is_sweep = "-m" in command or "sweep=optuna" in command
    return [*command, f"hydra.{'sweep' if is_sweep else 'run'}.dir={name}"]


def step_losses(path):
    return [line["train/loss"] for line in RunFolder(path).read_metrics() if "train/loss" in line]


def write_awkward_corpus(folder):
    """One that the releases of format 1 read otherwise than later ones. Stored runs depend on it.

    It has nine speakers and no validation split, a test clip's copy among its training clips, and
    labels with a tag, a mark that decoding bans, and letters that the tiny models lack.
    """
    tiny.write_corpus(folder, train=27, val=0, test=6, seed=1)
    train, test = (tiny.read_manifest(folder / f"{split}.jsonl") for split in ("train", "test"))
    for clip in (*train, *test):
        clip["text"] = clip["text"].replace("a", "b").replace("c", "d")  # something to learn
    for index, clip in enumerate(train):
        clip["speaker"] = f"speaker{index % 9}"
        clip["text"] = ["{}", "é {}", "{} #", "{} [noise]"][index % 4].format(clip["text"])
    shutil.copyfile(folder / test[0]["audio_filepath"], folder / "copy.wav")
    train.append(test[0] | {"audio_filepath": "copy.wav", "speaker": "speaker0"})
    test[1]["text"] += " นํ้า"
    tiny.write_manifest(folder / "train.jsonl", train)
    tiny.write_manifest(folder / "test.jsonl", test)
    return folder
