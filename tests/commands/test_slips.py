"""Mistakes that must cost nothing: each is refused with its folder untouched, or is put right."""

import errno
import os
import random
import shutil
from pathlib import Path

import pytest
import soundfile
import transformers
from safetensors import SafetensorError

from eartune.commands.cli import main
from eartune.config.composing import Composer, resolved
from eartune.config.overrides import quote_paths
from eartune.errors import EartuneError
from eartune.runs.settings import flatten
from tests.support import tiny
from tests.support.runs import adapter_bytes, outcome, sweep_into, train_into, validations

PATH_KEYS = ("root", "train", "val", "test", "audio_root", "start_from", "dirpath", "model.name")
# Those whose default is null, or a word.
NUMBER_KEYS = ("seconds", "alpha", "max_time", "interval", "batches", "n_steps", "threshold")
NUMBER_KEYS += ("num_workers", "speeds")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture(scope="module")
def finished(tiny_overrides, tmp_path_factory):
    """Tests must leave it as it is."""
    return train_into(tmp_path_factory.mktemp("finished"), *tiny_overrides)


@pytest.fixture
def rerun(finished, tiny_overrides):
    """Returns the message with which the finished run's command is refused, given these too."""

    def run(*overrides):
        before = contents(finished.path)
        with pytest.raises(EartuneError) as refused:
            train_into(finished.path, *tiny_overrides, *overrides)
        assert contents(finished.path) == before, overrides
        return str(refused.value)

    return run


def wrong_values(config, file):
    generator = random.Random(0)
    for key, value in flatten(config).items():
        if key.endswith(PATH_KEYS):
            yield key, generator.choice([f"{file}/inside", "[1,2]"])
        elif type(value) in (int, float) or key.endswith(NUMBER_KEYS):
            out_of_range = "nan" if key.endswith(("decay", "threshold", "hold_out_seed")) else "-7"
            yield key, out_of_range
            yield key, generator.choice(["10%", "{a:1}", "many"])


@pytest.mark.parametrize(
    ("choices", "section"),
    [
        ([], ""),
        (["scheduler=plateau"], "scheduler."),
        (["scheduler=cosine"], "scheduler."),
        (
            ["callbacks=forgetting_guard", "callbacks.forgetting_guard.root=${data.root}"],
            "callbacks.",
        ),
    ],
)
def test_every_wrong_number_or_path_is_refused_by_name(
    rerun, finished, tiny_overrides, choices, section
):
    config = resolved(Composer.stock().compose([*tiny_overrides, *choices]))
    cases = [c for c in wrong_values(config, finished.summary_path) if c[0].startswith(section)]
    assert len(cases) >= (2 if section else 90)
    for key, value in cases:
        message = rerun(*choices, f"{key}={value}")
        assert "can't be resumed" not in message, (key, value)
        assert key.rpartition(".")[2] in message, (key, value, message)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_epochs=1", "already trained for 2 epochs"),
        ("trainer.max_steps=3", "already trained for 8 steps"),
        ("trainer.max_epochs=0", "use `eartune evaluate`"),
        ("trainer.max_epochs=2.5", "must be a whole number"),
        ("trainer.max_time=60", "must be DD:HH:MM:SS"),
        ("trainer.val_check_interval=100", "more than the 4 batches"),
        ("trainer.limit_val_batches=0.1", "leaves none of the 1 batches"),
    ],
)
def test_limits_that_can_not_be_met_are_refused(rerun, override, message):
    assert message in rerun(override)


def test_a_sweep_with_fewer_epochs_leaves_its_cells_finished(tiny_overrides, tmp_path):
    sweep_into(
        tmp_path, *tiny_overrides, "callbacks.early_stopping.patience=2,3", "hydra/sweeper=shared"
    )
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        sweep_into(
            tmp_path,
            *tiny_overrides,
            "callbacks.early_stopping.patience=2,3",
            "trainer.max_epochs=1",
        )
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["adapters/best/mine.bin", "metrics.jsonl", ".hydra/config.yaml"])
def test_another_programs_folder_is_left_alone(train_command, tmp_path, capsys, name):
    (path := tmp_path / "run" / name).parent.mkdir(parents=True)
    path.write_text("theirs: 1\n")
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        train_command()
    assert ("is no eartune run" in capsys.readouterr().err, contents(tmp_path)) == (True, before)


@pytest.mark.parametrize("mode", [["hydra.run.dir={}"], ["-m", "hydra.sweep.dir={}"]])
def test_a_read_only_folder_is_refused(tiny_overrides, tmp_path, monkeypatch, capsys, mode):
    monkeypatch.setattr(os, "access", lambda path, _: Path(path) != tmp_path)  # root may write
    with pytest.raises(SystemExit, match="2"):
        main(
            [
                "train",
                mode[0].format(tmp_path / "x"),
                *tiny_overrides,
                mode[-1].format(tmp_path / "x"),
            ]
        )
    assert f"{tmp_path} is read-only" in capsys.readouterr().err


def test_an_export_that_runs_out_of_room_leaves_nothing(eartune, finished, tmp_path, monkeypatch):
    def fill_the_disk(*_, **__):
        raise SafetensorError(f"I/O error (os error {errno.ENOSPC})")

    monkeypatch.setattr(transformers.PreTrainedModel, "save_pretrained", fill_the_disk)
    assert "No space left" in eartune("export", finished.path, tmp_path / "out", exit_code=2).err
    assert not contents(tmp_path)


def test_lost_predictions_and_adapters_are_rebuilt(finished, train, eartune, tiny_corpus, tmp_path):
    copy = shutil.copytree(finished.path, tmp_path / "run")
    shutil.rmtree(copy / "predictions"), shutil.rmtree(copy / "adapters" / "best")
    assert "To rebuild it" in eartune("evaluate", copy, tiny_corpus, exit_code=2).err
    rebuilt = train()
    assert outcome(rebuilt) == outcome(finished)
    assert rebuilt.read_predictions("baseline") == finished.read_predictions("baseline")


@pytest.mark.parametrize("place", ["elsewhere", "run/adapters"])
def test_another_dirpath_keeps_the_best_so_far(finished, train, tmp_path, place):
    shutil.copytree(finished.path, tmp_path / "run")
    run = train(f"callbacks.adapter_checkpoint.dirpath={tmp_path / place}")
    saved = tmp_path / place / "best" / "adapter_model.safetensors"
    assert saved.read_bytes() == adapter_bytes(run) == adapter_bytes(finished)
    assert run.read_summary().adapter == "adapters/best"


def test_replaced_test_audio_is_noticed(rerun, tiny_corpus, tmp_path):
    corpus = shutil.copytree(tiny_corpus, tmp_path / "tones")
    samples, rate_hz = soundfile.read(corpus / "test0.wav")
    soundfile.write(corpus / "test0.wav", samples[::-1], rate_hz)
    assert "data.test (its audio) has changed" in rerun(f"data.root={corpus}")


@pytest.mark.parametrize(
    "name",
    ["données", "rec (1)", "2024_01", "1e3", "true", "lr=0.1,rank=8", "a,b", "it's", "${x}", "[a]"],
)
def test_a_path_is_taken_as_typed(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    config = Composer.stock().compose(quote_paths([f"data.root={name}", f"hydra.run.dir={name}"]))
    assert config.data.root == config.hydra.run.dir == name


def test_paths_can_still_be_swept_quoted_and_interpolated():
    typed = ["data.root=été,b", "data.val='a b'", "hydra.run.dir=x/${seed}", "data.test=null"]
    typed.append("model.name=models/a+b,models/c")
    assert quote_paths(typed) == ['data.root="été",b', *typed[1:]]


def test_the_command_trains_from_and_into_odd_paths(tiny_overrides, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_corpus(Path("rec (1)"))
    odd = ["data.root=rec (1)", "hydra.run.dir=patience=2,decay=é", "trainer.max_steps=1"]
    assert main(["train", *tiny_overrides, *odd]) == 0
    assert Path("patience=2,decay=é/adapters/best").is_dir()


def test_a_validation_inside_a_step_waits_for_its_end(train):
    settings = ["trainer.accumulate_grad_batches=4", "trainer.val_check_interval=1"]
    run = train(*settings, "callbacks.early_stopping.patience=2")
    assert list(validations(run)) == [1, 2]
    assert sum("val/wer" in line for line in run.read_metrics()) == 2


def test_a_limited_validation_takes_clips_of_all_lengths(train):
    run = train("data.eval_batch_size=3", "trainer.limit_val_batches=1", "trainer.max_steps=1")
    lengths = sorted(
        clip["duration"]
        for clip in tiny.read_manifest(Path(run.read_config()["data"]["root"], "val.jsonl"))
    )
    taken = sorted(seconds for _, _, seconds in run.read_audio_places("best_validation").values())
    assert taken == lengths[1::2]
