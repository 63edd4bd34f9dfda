"""Starting runs, and reading what they left."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import eartune
from eartune.commands.cli import main
from eartune.console import showing_messages
from eartune.runs import RunFolder
from scripts.kill_and_resume import result_of

PROJECT = Path(__file__).parents[2]
# The defaults that keep what the model knew, on fewer clips.
KEEPING = ["replay=builtin", "replay.max_clips=4", "scoring.drift_clips=2", "data.restyle=auto"]
# Everything random or stateful that a run can have, but for workers.
NOISY = [
    "adapter.dropout=0.1",
    "objective.spec_augment=1.0",
    "data.speeds=[0.9,1.0,1.1]",
    *KEEPING,
]
ANNEALING = [
    "+callbacks.events._target_=eartune.callbacks.TrainingEvents",
    *(
        f"+callbacks.events.anneal.{target}={{{period},hook:{{"
        f"_target_:eartune.callbacks.AnnealedValue,target:{target},start:{start},ratio:0.8}}}}"
        for target, start, period in [
            ("lr_scale", 1.0, "epochs:1"),
            ("adapter_dropout", 0.2, "steps:3"),
            ("label_smoothing", 0.1, "epochs:2"),
            ("spec_augment", 1.0, "steps:2"),
        ]
    ),
]
FORKING = ["scheduler=plateau", "callbacks=wer_early_stop", "trainer.max_epochs=7"]
FORKING_GRID = [
    "scheduler.factor=0.2,0.7",
    "scheduler.patience=0,1",
    "callbacks.early_stopping.patience=1,3,4",
]


def train_into(path, *overrides, callbacks=()):
    with showing_messages():  # or pytest's own log handlers would get them
        return RunFolder(eartune.train(overrides, folder=path, callbacks=callbacks).path)


def adapter_bytes(run, name="best"):
    return (run.adapters_path / name / "adapter_model.safetensors").read_bytes()


def trained_adapter(run):
    """A finished run's trained weights and their step, even if it stands for its base model."""
    summary = run.read_summary()
    if summary.stands_for_base:
        return run.adapters_path / "last", summary.steps
    return run.adapters_path / "best", summary.best["step"]


def last_weights(run):
    from eartune.runs.checkpoint import read_checkpoint

    weights = read_checkpoint(run.checkpoint_path)["state_dict"]
    return {name: tensor.numpy().tobytes() for name, tensor in weights.items()}


def history(run):
    return result_of(run)["history"]


def validations(run, key="val/wer"):
    return {line["step"]: line[key] for line in run.read_metrics() if key in line}


def outcome(run):
    """All that two runs must share to count as the same run."""
    assert run.read_summary().finished
    return {**result_of(run), "last weights": last_weights(run)}


def outcomes(cells):
    return {name: outcome(run) for name, run in cells.items()}


def wandb_leet(run, what, *options):
    """What `wandb leet` prints. Only its compiled reader gets a process, as W&B imports slowly."""
    from wandb.cli import leet

    with mock.patch.object(leet, "_run_core") as reader:
        arguments = [what, str(run.path / "wandb" / "latest-run"), *options]
        leet.leet.main(arguments, standalone_mode=False)
    return subprocess.check_output(reader.call_args.args[0], text=True)


def read_wandb(run, what="summary", *options):
    return json.loads(wandb_leet(run, what, *options))


def wandb_group(run):
    lines = wandb_leet(run, "inspect", "--json")
    (group,) = set(re.findall(r'"run_?[gG]roup": ?"([^"]*)"', lines))
    return group


def wandb_curve(run):
    rows = read_wandb(run, "history", "--keys", "val/wer")["rows"]
    return {row["trainer/global_step"]: row["val/wer"] for row in rows}


def sweep_into(path, *overrides):
    """The cells' folders by name."""
    assert main(["train", "-m", *overrides, f"hydra.sweep.dir={path}"]) == 0
    return cells_of(path)


def cells_of(path):
    return {
        file.parent.name: RunFolder(file.parent) for file in sorted(path.glob("*/summary.json"))
    }


def command(*arguments, program=(sys.executable, str(PROJECT / "train.py")), **environment):
    """Starts a real command, whose callbacks can come from these tests."""
    search_path = os.pathsep.join([str(PROJECT), str(PROJECT / "src")])
    return subprocess.Popen(
        [*program, *arguments],
        env={**os.environ, "PYTHONPATH": search_path, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, exit_code=0, timeout_seconds=300):
    try:
        output, _ = process.communicate(timeout=timeout_seconds)
    finally:
        process.kill()
    assert process.returncode == exit_code, output
    return output


def wait_for(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result
