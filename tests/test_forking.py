"""Each example of docs/forking.md, run as it stands there, but on the tiny model."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from nbclient import NotebookClient

import eartune
from eartune.commands.cli import main
from eartune.runs import RunFolder
from tests.support.runs import PROJECT, history, last_weights, train_into, validations

EXAMPLE = re.compile(r"```python\n(# (\w+)\.py\n.*?)```\n\n```bash\n(.*?)\n```", re.DOTALL)
MANUAL = (PROJECT / "docs" / "forking.md").read_text()
EXAMPLES = {name: (source, line) for source, name, line in EXAMPLE.findall(MANUAL)}


@pytest.fixture
def example(tiny_overrides, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, (source, _) in EXAMPLES.items():
        Path(f"{name}.py").write_text(source)

    def run(name, *overrides, folder="run"):
        python, program, *arguments = shlex.split(EXAMPLES[name][1])
        assert (python, program) == ("python", "train.py")
        arguments = [*tiny_overrides, *arguments, *overrides, f"hydra.run.dir={folder}"]
        assert main(["train", *arguments]) == 0
        return RunFolder(tmp_path / folder)

    yield run
    for name in EXAMPLES:
        sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def plain(tiny_overrides, tmp_path_factory):
    return train_into(tmp_path_factory.mktemp("plain"), *tiny_overrides)


def test_every_example_has_a_test():
    assert list(EXAMPLES) == ["penalty", "recall", "budget", "two_rates", "noise", "my_study"]
    assert MANUAL.count("```python") == len(EXAMPLES)


def test_a_loss_term_is_logged_and_descended_at_its_own_size(example, train):
    one_step = ["trainer.max_steps=1", "trainer.log_every_n_steps=1"]
    without = train(*one_step, name="without")
    step, plain_step = history(example("penalty", *one_step))[0], history(without)[0]
    penalty = step["train/penalty"]
    assert step["train/loss"] == pytest.approx(plain_step["train/loss"] + 0.01 * penalty)
    # At step 1 only the penalty reaches the A matrices, so the two gradients are at right angles.
    squared_norm = plain_step["train/gradient_norm"] ** 2 + (2 * 0.01) ** 2 * penalty
    assert step["train/gradient_norm"] ** 2 == pytest.approx(squared_norm, rel=1e-4)


def test_a_rising_metric_steers_stopping_the_best_and_the_ranking(example, capsys):
    options = ["callbacks=wer_early_stop", "callbacks.early_stopping.patience=3"]
    options.append("trainer.max_epochs=12")
    run, still = (
        example("recall", *options),
        example("recall", *options, "optimizer.lr=0", folder="b"),
    )
    summary, curve = run.read_summary(), validations(run, "val/recall")
    assert summary.best["recall"] == max(curve.values()) > curve[4]
    assert summary.steps == min(summary.best["step"] + 3 * 4, 12 * 4)
    assert summary.final["recall"] > summary.baseline["recall"]
    assert f"{summary.final['recall']:.4g}" in capsys.readouterr().out
    ranking = eartune.compare(still.path, run.path).to_json()
    assert ranking["monitor"] == "recall"
    assert [row["validation"] for row in ranking["rows"]] == [
        summary.best["recall"],
        still.read_summary().best["recall"],
    ]


def test_a_callback_stops_the_run(example, plain):
    summary = example("budget").read_summary()
    assert summary.finished
    assert 0 < summary.steps < plain.read_summary().steps


def test_an_optimiser_and_a_scheduler_of_transformers(example):
    run = example("two_rates")
    assert list(validations(run, "train/lr").values()) == pytest.approx(
        [0.02 * factor for factor in (1 / 2, 5 / 6, 3 / 6, 1 / 6)]
    )
    slow, fast = torch.load(run.checkpoint_path)["optimizer_states"][0]["param_groups"]
    assert (len(fast["params"]), fast["initial_lr"]) == (len(slow["params"]), 4 * 0.02)


def test_an_augmentation_changes_training_and_resumes_exactly(example, plain):
    whole = example("noise", "scheduler=constant", folder="whole")
    example("noise", "scheduler=constant", "trainer.max_steps=3")
    assert last_weights(example("noise", "scheduler=constant")) == last_weights(whole)
    assert history(whole)[0]["train/loss"] != history(plain)[0]["train/loss"]


def test_a_script(example, tiny_overrides, monkeypatch, capsys):
    def train_tiny(overrides, train=eartune.train, **options):
        return train([*tiny_overrides, *overrides], **options)

    monkeypatch.setattr(eartune, "train", train_tiny)
    runpy.run_path("my_study.py", run_name="__main__")
    final = RunFolder("outputs/rank-8").read_summary().final
    assert f"rank-8 {final['wer']} {final['exact']}\nrank=" in capsys.readouterr().out


@pytest.mark.slow
def test_the_notebook(tiny_overrides, tiny_corpus, tmp_path):
    notebook = nbformat.read(PROJECT / "examples" / "tour.ipynb", as_version=4)
    notebook.cells[1].source += f"\ncorpus, settings = {str(tiny_corpus)!r}, {tiny_overrides}"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    printed = str([cell.get("outputs") for cell in notebook.cells])
    run = RunFolder(tmp_path / "outputs/tour/rank-16")
    assert f"to {run.read_summary().final['wer']:.1%}, by way of {validations(run)}" in printed
    assert "Transcript:" in printed
    assert (tmp_path / "outputs/tour/report.html").exists()
