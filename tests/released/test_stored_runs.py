"""What a release stored opens and goes on, and its commands still give its losses."""

import json
import shutil

import pytest

from eartune.commands.cli import main
from eartune.config.composing import CONFIG_FOLDER
from eartune.runs import RunFolder
from tests.support import released

pytestmark = pytest.mark.usefixtures("released_inputs")


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """A later release's configs, with new keys, changed defaults and other default options."""
    folder = shutil.copytree(CONFIG_FOLDER, tmp_path / "configs")
    for name, old, new in [
        ("optimizer/adamw", "lr: 5e-4", "lr: 3e-2\neps: 0.1"),
        ("data/corpus", "silence_share: 0.25", "silence_share: 0.9"),
        ("model/whisper_tiny", "window: cached", "window: full"),
        ("callbacks/wer_early_stop", "min_delta: 0.001", "min_delta: 0.5"),
        ("trainer/default", "gradient_clip_val: 1.0", "gradient_clip_val: 1e-9"),
        ("train", "scheduler: constant", "scheduler: plateau"),
        ("train", "seed: 0", "seed: 7\nnew_section: {on: true}"),
    ]:
        file = folder / f"{name}.yaml"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    monkeypatch.setattr("eartune.commands.train.CONFIG_FOLDER", folder)
    return folder


def assert_finished_with_the_stored_losses(name):
    for cell, losses in released.RUNS[name]["losses"].items():
        assert RunFolder(f"{name}/{cell}").read_summary().finished
        expected = pytest.approx(losses, rel=released.LOSS_TOLERANCE)
        assert released.step_losses(f"{name}/{cell}") == expected


@pytest.mark.parametrize("name", ["finished-run", "interrupted-ctc-run"])
def test_a_new_run_with_the_released_defaults_has_the_stored_step_losses(name):
    defaults = [d for d in released.DEFAULTS if not ("ctc" in name and "window" in d)]
    released.let_use_the_fitted_window(name)
    assert main(["train", "data.speeds=[1.0]", *released.arguments(name), *defaults]) == 0
    assert_finished_with_the_stored_losses(name)


@pytest.mark.parametrize("name", released.RUNS)
@pytest.mark.parametrize("configs", ["as_they_are", "upgraded"])
def test_the_command_that_started_a_run_finishes_it(name, configs, request, capsys):
    if configs == "upgraded":
        request.getfixturevalue("upgraded")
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


def test_an_upgraded_run_says_what_it_keeps_and_takes_what_the_user_changes(upgraded, capsys):
    run = RunFolder(released.copy_of("interrupted-ctc-run"))
    arguments = ["train", *released.arguments(run.path.name), "trainer.max_epochs=3"]
    assert main(arguments) == 0
    assert run.read_summary().steps == 12
    shown = capsys.readouterr().out
    assert "optimizer.lr=0.0005" in shown
    assert "no optimizer.eps" in shown
    assert main(arguments) == 0
    assert "Resuming" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("override", "key"),
    [
        ("optimizer.lr=3e-2", "optimizer.lr"),
        ("optimizer.eps=0.1", "optimizer.eps"),
        ("scheduler=plateau", "scheduler._target_"),
    ],
)
def test_asking_an_old_run_for_a_new_default_is_refused_by_name(upgraded, capsys, override, key):
    name = released.copy_of("interrupted-ctc-run").name
    with pytest.raises(SystemExit, match="2"):
        main(["train", *released.arguments(name), override])
    assert f"because {key} has changed" in capsys.readouterr().err


def test_an_edit_to_the_users_experiment_file_is_applied(upgraded, train_command):
    file = upgraded / "experiment" / "mine.yaml"
    for steps in (2, 3):
        file.write_text(f"# @package _global_\ntrainer: {{max_steps: {steps}}}")
        assert train_command("experiment=mine").read_summary().steps == steps


def test_a_stored_config_can_name_no_code_and_no_place(tmp_path, capsys):
    run = RunFolder(released.copy_of("interrupted-ctc-run"))
    arguments, config = ["train", *released.arguments(run.path.name)], run.read_config()
    config["callbacks"]["theirs"] = {"_target_": "os.mkdir", "path": "made"}
    run.write_config(config, run.read_overrides())
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "callbacks.theirs._target_=os.mkdir" in capsys.readouterr().err

    saver = {"_target_": "eartune.callbacks.AdapterCheckpoint", "dirpath": "made"}
    config["callbacks"]["theirs"], config["data"]["allow_commands"] = saver, True
    run.write_config(config, run.read_overrides())
    assert main(arguments) == 0
    assert not (tmp_path / "made").exists()
    assert run.read_config()["data"]["allow_commands"] is False
