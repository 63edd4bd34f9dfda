import re
import shlex
import shutil

import pytest
import torch
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl

from eartune.commands.cli import main
from eartune.config.composing import CONFIG_FOLDER
from eartune.sweeps.cells import cell_name
from eartune.sweeps.launch import share_out
from eartune.sweeps.plan import Planner
from tests.support import tiny
from tests.support.runs import (
    ANNEALING,
    cells_of,
    command,
    finish,
    outcome,
    read_wandb,
    sweep_into,
    train_into,
)

PATIENCE = "callbacks.early_stopping.patience"


@pytest.fixture
def plan(tiny_overrides, tmp_path, capsys):
    def dry_run(*overrides):
        options = ["hydra/sweeper=shared", "hydra.sweeper.dry_run=true", "trainer.max_epochs=10"]
        assert sweep_into(tmp_path / "sweep", *tiny_overrides, *options, *overrides) == {}
        assert not (tmp_path / "sweep").exists()
        return capsys.readouterr().out

    return dry_run


def test_the_plan_gives_the_values_in_effect_and_the_duplicates(plan):
    shown = plan(f"{PATIENCE}=1,15,16", "callbacks.adaptive_schedule.decay=-0.05,-0.5")
    rows = {line.split()[0]: line.split()[1:] for line in shown.splitlines()}
    assert rows["patience=1,decay=-0.05"] == ["4", "3", "1"]
    assert rows["patience=15,decay=-0.05"] == [
        "4",
        "3",
        "1",
        "duplicate",
        "of",
        "patience=1,decay=-0.05",
    ]
    assert rows["patience=16,decay=-0.05"] == ["4", "4", "1"]
    assert rows["patience=15,decay=-0.5"] == ["1", "15", "1"]


@pytest.mark.parametrize(
    ("overrides", "trainings"),
    [
        (["callbacks.early_stopping.min_delta=0,0.01"], 1),
        (ANNEALING, 1),
        (["optimizer.lr=0.1,0.2"], 2),
        (["seed=0,1,2"], 3),
        (["scheduler=cosine,plateau"], 2),
        (["scheduler=plateau", "scheduler.factor=0.1,0.5"], 1),
        (["scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau"], 2),
        (["trainer.val_check_interval=2"], 2),
        (["module._target_=mine.ReactsToValidation"], 2),
        (["+unknown.key=1,2"], 2),
        (["+callbacks.mine._target_=lightning.pytorch.Callback"], 2),
        ([ANNEALING[0], "+callbacks.events.anneal.on_wer={epochs:1,hook:{_target_:my.Rule}}"], 2),
    ],
)
def test_only_cells_sure_to_follow_the_same_weights_share_a_training(plan, overrides, trainings):
    assert f": {trainings} training" in plan(f"{PATIENCE}=2,4", *overrides)


@pytest.mark.parametrize("batches", [1, 6, 400])
@pytest.mark.parametrize(
    ("preset", "trainings"), [("patience_decay", 1), ("patience_plateau", 1), ("lr_rank", 9)]
)
def test_a_preset_is_a_sweep_without_duplicates_on_any_corpus(
    tiny_model, tiny_corpus, preset, trainings, batches, capsys, monkeypatch
):
    monkeypatch.setattr(Planner, "batches_per_epoch", lambda *_: batches)
    options = [f"model.name={tiny_model}", f"data.root={tiny_corpus}", "hydra.sweeper.dry_run=true"]
    assert main(["train", f"sweep={preset}", *options]) == 0
    shown = capsys.readouterr().out
    assert f"9 cells: {trainings} training" in shown
    assert "duplicate" not in shown


def test_sweeping_a_callback_that_is_not_selected_says_what_to_add(plan, capsys):
    with pytest.raises(SystemExit, match="2"):
        plan("callbacks=wer_early_stop", "sweep=patience_decay")
    advice = re.search(r"Add it: '(.*)'", capsys.readouterr().err)[1]
    assert "9 cells" in plan(advice, "sweep=patience_decay")
    assert "9 cells" in plan("callbacks=wer_early_stop", "sweep=patience_plateau")


@pytest.mark.parametrize(
    ("owner", "stored", "swept"),
    [
        ("stock", "3,4", {"rank=3", "rank=4"}),
        ("stock", "a.Class,3", {"rank=2", "rank=3"}),
        ("user", "3,4", {"rank=2", "rank=3"}),
    ],
)
def test_a_sweep_keeps_the_numbers_that_its_preset_began_with_unless_the_file_is_the_users(
    tiny_overrides, tmp_path, monkeypatch, owner, stored, swept
):
    configs = shutil.copytree(CONFIG_FOLDER, tmp_path / "stock")
    monkeypatch.setattr("eartune.commands.train.CONFIG_FOLDER", configs)
    (tmp_path / "user" / "sweep").mkdir(parents=True)
    preset, sweep = tmp_path / owner / "sweep" / "mine.yaml", tmp_path / "cells"
    edited = {"defaults": [{"override /hydra/sweeper": "grid"}]}
    edited["hydra"] = {"sweeper": {"params": {"adapter.rank": "2,3"}}}
    preset.write_text(f"# @package _global_\n{yaml.safe_dump(edited)}")
    sweep.mkdir()
    began = {"sweeper": {"params": {"adapter.rank": stored}}}
    began["runtime"] = {"choices": {"sweep": "mine"}}
    (sweep / "multirun.yaml").write_text(yaml.safe_dump({"hydra": began}))
    settings = [f"--config-dir={tmp_path / 'user'}", *tiny.without_adapter_settings(tiny_overrides)]
    for _ in range(2):  # the first rewrites multirun.yaml
        assert set(sweep_into(sweep, *settings, "sweep=mine", "trainer.max_epochs=1")) == swept


def test_planning_reads_each_choice_of_config_files_once(plan, monkeypatch):
    compositions, compose = [], ConfigLoaderImpl.load_sweep_config
    monkeypatch.setattr(
        ConfigLoaderImpl, "load_sweep_config", lambda *a: compositions.append(a) or compose(*a)
    )
    assert "40 cells: 10 trainings" in plan(
        f"{PATIENCE}=1,2,3,4", "adapter=lora,dora", "seed=range(5)"
    )
    assert len(compositions) == 2


def test_a_sweep_whose_corpus_has_changed_is_not_extended(tiny_model, tmp_path, capsys):
    corpus = tiny.write_corpus(tmp_path / "corpus")
    settings = tiny.overrides(tiny_model, corpus)
    sweep_into(tmp_path / "sweep", *settings, "seed=choice(0)")
    first, *rest = tiny.read_manifest(corpus / "train.jsonl")
    tiny.write_manifest(corpus / "train.jsonl", [first | {"text": "f f f f f"}, *rest])
    with pytest.raises(SystemExit, match="2"):
        sweep_into(tmp_path / "sweep", *settings, "seed=0,1")
    assert "since seed=0 began: its train clips differ" in capsys.readouterr().err
    assert list(cells_of(tmp_path / "sweep")) == ["seed=0"]


def test_a_failed_cell_is_shown_as_failed_and_the_others_finish(tiny_overrides, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        sweep_into(tmp_path, *tiny_overrides, "optimizer.lr=1e30,-1,0.02", "logger=wandb")
    cells = cells_of(tmp_path)
    statuses = {name: run.read_summary().status for name, run in cells.items()}
    assert statuses == {"lr=1e+30": "failed", "lr=-1": "failed", "lr=0.02": "completed"}
    assert [read_wandb(cells[name])["exit_code"] for name in ("lr=1e+30", "lr=0.02")] == [1, 0]
    assert "lr=1e+30 failed: The loss or its gradient is not finite" in capsys.readouterr().out


def test_the_same_sweep_again_does_only_what_is_unfinished(tiny_overrides, tmp_path, capsys):
    first = sweep_into(tmp_path, *tiny_overrides, "seed=0,1")
    written = [run.summary_path.stat().st_mtime_ns for run in first.values()]
    capsys.readouterr()
    assert len(sweep_into(tmp_path, *tiny_overrides, "seed=2,0,1")) == 3
    assert "3 cells, 2 of them done: 1 training will run." in capsys.readouterr().out
    assert [run.summary_path.stat().st_mtime_ns for run in first.values()] == written


def test_ddp_under_the_basic_launcher_is_refused_with_the_command_that_works(
    tiny_overrides, tmp_path, monkeypatch, capsys
):
    arguments = ["train", "-m", *tiny_overrides, "trainer=ddp", "seed=0,1"]
    arguments.append(f"hydra.sweep.dir={tmp_path}")
    monkeypatch.setattr("sys.argv", ["eartune", *arguments])
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    suggested = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert suggested == ["eartune", *arguments, "hydra/launcher=local"]
    assert not list(tmp_path.iterdir())


def test_cell_names_are_short_safe_and_distinct():
    assert cell_name({PATIENCE: "2", "scheduler.patience": "1"}) == (
        "early_stopping.patience=2,scheduler.patience=1"
    )
    names = {cell_name({"model.name": value}) for value in ("../a/b", ".._a_b", "x" * 999)}
    assert len(names) == 3
    assert all("/" not in name and len(name) < 120 for name in names)


def test_local_jobs_get_a_gpu_each_or_a_share_of_the_cores():
    def gpus(devices):
        return [s["CUDA_VISIBLE_DEVICES"] for s in share_out(list("4567"), 16, devices, None)]

    assert (gpus(1), gpus(2)) == (["4", "5", "6", "7"], ["4,5", "6,7"])
    assert share_out([], 16, 1, None) == [{"OMP_NUM_THREADS": "4"}] * 4
    assert share_out([], 2, 1, None) == [{"OMP_NUM_THREADS": "1"}] * 2


@pytest.mark.slow
def test_the_local_launcher_runs_cells_side_by_side(tiny_overrides, tmp_path):
    """Each cell equals the same run made here, on as many threads as the launcher gave it."""
    arguments = [*tiny_overrides, "adapter.rank=0,2,4", f"hydra.sweep.dir={tmp_path / 'local'}"]
    output = finish(command("-m", *arguments, "hydra/launcher=local", "hydra.launcher.n_jobs=2"), 1)
    assert output.index("Started rank=2") < output.index("rank=0 failed")
    cells = cells_of(tmp_path / "local")
    assert cells["rank=0"].read_summary().status == "failed"
    threads = torch.get_num_threads()
    torch.set_num_threads(cells["rank=4"].read_provenance()["hardware"]["threads"])
    try:
        assert outcome(cells["rank=4"]) == outcome(train_into(tmp_path / "here", *tiny_overrides))
    finally:
        torch.set_num_threads(threads)
    assert cells["rank=2"].read_summary().finished


def test_a_cell_that_was_moved_and_linked_back_goes_on(tiny_overrides, tmp_path):
    sweep, settings = tmp_path / "sweep", [*tiny_overrides, "seed=choice(0)"]
    sweep_into(sweep, *settings, "trainer.max_epochs=1")
    (sweep / "seed=0").symlink_to((sweep / "seed=0").rename(tmp_path / "elsewhere"))
    assert sweep_into(sweep, *settings)["seed=0"].read_summary().epochs == 2


def test_a_shared_trainings_folder_is_no_run(refusal):
    assert "run the sweep's command" in refusal(name=".shared/0123")
