"""What a release stored opens and goes on, and its commands still give its losses."""

import json

import pytest

from eartune.commands.cli import main
from eartune.runs import RunFolder
from tests.support import released

pytestmark = pytest.mark.usefixtures("released_inputs")


def assert_finished_with_the_stored_losses(name):
    for cell, losses in released.RUNS[name]["losses"].items():
        assert RunFolder(f"{name}/{cell}").read_summary().finished
        expected = pytest.approx(losses, rel=released.LOSS_TOLERANCE)
        assert released.step_losses(f"{name}/{cell}") == expected


@pytest.mark.parametrize("name", ["finished-run", "interrupted-ctc-run"])
def test_a_new_run_has_the_stored_step_losses(name):
    assert main(["train", *released.arguments(name)]) == 0
    assert_finished_with_the_stored_losses(name)


@pytest.mark.parametrize("name", released.RUNS)
def test_the_command_that_started_a_run_finishes_it(name, capsys):
    folder = released.copy_of(name)
    histories = {file: file.read_bytes() for file in folder.rglob("metrics.jsonl")}
    assert main(["train", *released.arguments(name)]) == 0
    assert_finished_with_the_stored_losses(name)
    for file, history in histories.items():
        assert file.read_bytes().startswith(history)  # its clock readings show any restart
    assert "Scoring the base model" not in capsys.readouterr().out


def test_a_finished_run_is_evaluated_compared_and_exported(eartune):
    run = RunFolder(released.copy_of("finished-run"))
    summary, base = run.read_summary(), ["--base", "tiny-whisper"]
    score = json.loads(eartune("evaluate", run.path, "tones", "--json", *base).out)
    assert (score["wer"], score["words"]) == (summary.final["wer"], summary.final["words"])
    (row,) = json.loads(eartune("compare", run.path, "--json").out)["rows"]
    assert (row["validation"], row["steps"]) == (summary.best["wer"], summary.steps)
    assert "Wrote exported" in eartune("export", run.path, "exported", *base).out
