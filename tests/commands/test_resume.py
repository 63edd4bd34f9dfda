"""A resumed run is the run that would have happened."""

import shlex
import shutil
import signal
import sys
import zipfile
from itertools import cycle
from pathlib import Path

import pytest
import torch
import yaml

from eartune.commands.cli import main
from eartune.recognizers.whisper import lean, windows
from eartune.runs import RunFolder
from eartune.runs.checkpoint import read_checkpoint
from tests.support import faults, released, tiny
from tests.support.runs import (
    ANNEALING,
    NOISY,
    PROJECT,
    adapter_bytes,
    command,
    finish,
    outcome,
    train_into,
    validations,
    wait_for,
)

TRAINING_STEP = "eartune.training.module.SpeechModule.training_step"
STEP_END = "eartune.fit.resume.ResumeCheckpoint.on_step_settled"
VALIDATION_STEP = "eartune.training.module.evaluate_batch"
SCORING_STEP = "eartune.training.scoring_pass.evaluate_batch"

# By CER, `accumulating` beats its random base model, so that there is an adapter to score.
COMMON = [
    "scoring.monitor=cer",
    "trainer.max_epochs=6",
    "data.eval_batch_size=3",
    "resume.every_minutes=0",
]
SETUPS = {
    "everything": [
        *NOISY,
        *ANNEALING,
        "data.num_workers=2",
        "scheduler=plateau",
        "scheduler.patience=0",
        "callbacks.adaptive_schedule.max_interval=2",
        "callbacks.adaptive_schedule.min_lrschedule_patience=1",
        "callbacks.adapter_checkpoint.keep_top=2",
    ],
    "accumulating": [
        *NOISY,
        "callbacks=wer_early_stop",
        "scheduler=plateau",
        "scheduler.patience=0",
        "trainer.accumulate_grad_batches=3",
        "trainer.val_check_interval=2",
        "trainer.max_steps=9",
        "callbacks.early_stopping.patience=9",
    ],
}
# A function, and which call of it. Epochs have four batches; validation three; scoring two.
MOMENTS = {
    "during the baseline": (SCORING_STEP, 2),
    "during the validation of step 0": (SCORING_STEP, 4),
    "mid-epoch": (TRAINING_STEP, 7),
    "on an epoch's last batch": (TRAINING_STEP, 8),
    "after an epoch's last batch": (STEP_END, 8),
    "during validation": (VALIDATION_STEP, 5),
    "during the last validation": (
        VALIDATION_STEP,
        {"everything": 8, "accumulating": 26},
    ),
    "while saving the checkpoint": ("eartune.runs.checkpoint.torch.save", 9),
    "while saving an adapter": (
        "eartune.adapters.origin.Origin.write",
        2,
    ),  # the first is of step 0
    "during the final scoring": (SCORING_STEP, 7),
}


def moment(name, setup):
    function, call = MOMENTS[name]
    return function, call[setup] if isinstance(call, dict) else call


@pytest.fixture(scope="module")
def uninterrupted(tiny_overrides, tmp_path_factory):
    """For each setup, its overrides and their outcome."""
    runs = {name: [*tiny_overrides, *COMMON, *SETUPS[name]] for name in SETUPS}
    return {
        name: (overrides, outcome(train_into(tmp_path_factory.mktemp(name), *overrides)))
        for name, overrides in runs.items()
    }


@pytest.mark.parametrize(("when", "name"), list(zip(MOMENTS, cycle(SETUPS))))
def test_a_killed_run_resumes_to_the_same_end(uninterrupted, when, name, tmp_path):
    overrides, expected = uninterrupted[name]
    arguments = [*overrides, f"hydra.run.dir={tmp_path}"]
    assert faults.exit_code(arguments, (*moment(when, name), "SIGKILL")) == -signal.SIGKILL
    assert outcome(train_into(tmp_path, *overrides)) == expected


@pytest.mark.parametrize(
    ("when", "name", "signal_name"),
    [  # mostly with the setup that isn't killed at that moment
        ("mid-epoch", "accumulating", "SIGINT"),
        ("on an epoch's last batch", "everything", "SIGHUP"),
        ("during validation", "everything", "SIGUSR2"),
        ("during the last validation", "accumulating", "SIGTERM"),
        ("during the final scoring", "accumulating", "SIGUSR1"),
    ],
)
def test_a_signal_saves_says_so_and_prints_the_command_that_goes_on(
    uninterrupted, when, name, signal_name, tmp_path, monkeypatch, capsys
):
    overrides, expected = uninterrupted[name]
    arguments = ["train", *overrides, "resume.every_minutes=99", f"hydra.run.dir={tmp_path}"]
    monkeypatch.setattr("sys.argv", ["eartune", *arguments])
    faults.signal_at(*moment(when, name), signal_name, monkeypatch)
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 128 + signal.Signals[signal_name]
    run = RunFolder(tmp_path)
    summary, saved = run.read_summary(), read_checkpoint(run.checkpoint_path)
    assert (summary.status, summary.steps) == ("interrupted", saved["global_step"])
    assert signal_name in summary.reason

    program, *printed = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert (program, main(printed)) == ("eartune", 0)
    assert outcome(run) == expected


@pytest.mark.parametrize("kind", ["ctc", "full", "bf16"])
def test_other_kinds_of_training_resume_bit_for_bit(
    kind, tiny_overrides, tiny_ctc_model, tmp_path, monkeypatch
):
    overrides = {
        "ctc": [*tiny_overrides, *NOISY, "model=wav2vec2", f"model.name={tiny_ctc_model}"],
        "full": tiny.without_adapter_settings([*tiny_overrides, *NOISY, "adapter=full"]),
        "bf16": tiny_overrides,  # adapter dropout would leave the lean pass
    }[kind]
    monkeypatch.setattr("eartune.fit.build.gains_from_bf16", lambda _: kind == "bf16")
    computed_in, build = set(), lean.Stack.__init__
    monkeypatch.setattr(lean.Stack, "__init__", lambda *a: computed_in.add(a[-1]) or build(*a))
    whole = train_into(tmp_path / "whole", *overrides)
    faults.signal_at(TRAINING_STEP, 6, "SIGTERM", monkeypatch)
    with pytest.raises(SystemExit):
        train_into(tmp_path / "cut", *overrides)
    assert outcome(train_into(tmp_path / "cut", *overrides)) == outcome(whole)
    assert (torch.bfloat16 in computed_in) == (kind == "bf16")


def test_under_nohup_a_closed_terminal_does_not_stop_the_run(train, monkeypatch):
    faults.signal_at(TRAINING_STEP, 2, "SIGHUP", monkeypatch)
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert train().read_summary().status == "completed"
    finally:
        signal.signal(signal.SIGHUP, previous)


def test_a_signal_during_validation_does_not_wait_for_its_end(train, monkeypatch, tmp_path):
    faults.signal_at(VALIDATION_STEP, 1, "SIGTERM", monkeypatch)
    with pytest.raises(SystemExit):
        train("data.eval_batch_size=1", "callbacks=minimal")
    run = RunFolder(tmp_path / "run")
    assert validations(run) == {}
    assert read_checkpoint(run.checkpoint_path)["position"]["validation_owed"]


def snapshot(run):
    files = [f for f in run.path.rglob("*") if f.is_file() and f.name != "train.log"]
    return {file: file.read_bytes() for file in files}


def test_a_finished_run_is_reported_again_and_left_as_it_is(train_command, capsys):
    before = snapshot(train_command())
    capsys.readouterr()
    assert snapshot(train_command()) == before
    assert "adapters/best" in capsys.readouterr().out


def test_the_checkpoint_holds_no_frozen_weights(finished):
    names = read_checkpoint(finished.checkpoint_path)["state_dict"]
    assert len(names) == 32
    assert all("lora_" in name for name in names)


def test_raising_patience_gives_the_run_that_had_it_from_the_start(train):
    common = ["callbacks=wer_early_stop", "trainer.max_epochs=12", *NOISY]
    impatient = train(*common, "callbacks.early_stopping.patience=1").read_summary()
    continued = train(*common, "callbacks.early_stopping.patience=4")
    assert impatient.status == "early_stopped"
    assert impatient.steps < continued.read_summary().steps
    assert outcome(continued) == outcome(
        train(*common, "callbacks.early_stopping.patience=4", name="b")
    )


def test_raising_max_epochs_goes_on_and_says_what_happens_to_the_rate(train, capsys):
    train("callbacks=minimal", "scheduler=cosine")
    run = train("callbacks=minimal", "scheduler=cosine", "trainer.max_epochs=4")
    assert list(validations(run)) == [4, 8, 12, 16]
    assert "ends at step 16, not 8: the learning rate goes from 0 to" in capsys.readouterr().err


def test_raising_max_steps_goes_on_from_the_middle_of_the_epoch(train):
    common = ["callbacks=minimal", "scheduler=constant", *NOISY]
    train(*common, "trainer.max_steps=3")
    continued, whole = train(*common), train(*common, name="whole")
    assert outcome(continued)["last weights"] == outcome(whole)["last weights"]


def test_a_new_plateau_patience_takes_effect(train):
    common = ["callbacks=minimal", "scheduler=plateau", "optimizer.lr=1e-7"]
    train(*common, "scheduler.patience=50")
    run = train(*common, "scheduler.patience=0", "trainer.max_epochs=4")
    assert list(validations(run, "train/lr").values()) == [1e-7] * 6 + [5e-8] * 2


@pytest.fixture(scope="module")
def _finished(tiny_overrides, tmp_path_factory):
    return train_into(tmp_path_factory.mktemp("finished"), *tiny_overrides)


@pytest.fixture
def finished(_finished, tmp_path):
    """A copy of a finished run, in the folder that `train` and `refusal` use."""
    return RunFolder(shutil.copytree(_finished.path, tmp_path / "run"))


@pytest.mark.parametrize(
    "change",
    [
        "adapter.rank=2",
        "seed=1",
        "optimizer.lr=0.5",
        "data.batch_size=2",
        "model.name",
        "data.root",
        "+optimizer.eps=0.1",
        "scoring.normalizer={_target_:builtins.str.upper,_partial_:true}",
    ],
)
def test_a_change_that_makes_the_state_meaningless_is_refused_by_name(
    finished, refusal, change, tmp_path
):
    before, key = snapshot(finished), change.partition("=")[0].lstrip("+")
    if change == "model.name":
        change += f"={tiny.write_model(tmp_path / 'other', seed=1)}"
    if change == "data.root":
        change += f"={tiny.write_corpus(tmp_path / 'other', seed=1)}"
    assert f"because {key}" in refusal(change, "trainer.max_epochs=3")
    assert snapshot(finished) == before


def test_a_setting_that_torchs_scheduler_would_restore_is_refused(train, refusal):
    torchs = [
        "scheduler._target_=torch.optim.lr_scheduler.ExponentialLR",
        "~scheduler.warmup_steps",
    ]
    train(*torchs, "+scheduler.gamma=0.9")
    assert "because scheduler.gamma" in refusal(*torchs, "+scheduler.gamma=0.5")


def test_a_new_patience_reaches_lightnings_own_early_stopping(train):
    stopper = "+callbacks.stop={_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/wer}"
    common = ["callbacks=minimal", stopper, "optimizer.lr=0", "trainer.max_epochs=9"]
    assert train(*common, "+callbacks.stop.patience=1").read_summary().epochs == 2
    assert train(*common, "+callbacks.stop.patience=3").read_summary().epochs == 4


def test_a_normaliser_whose_code_has_changed_counts_the_stored_texts_again(train, monkeypatch):
    own = "scoring.normalizer={_target_:tests.support.tiny.tidy,_partial_:true}"
    monkeypatch.setattr(tiny, "tidy", lambda text: text, raising=False)
    train(own)
    before = train(own, "trainer.max_epochs=3").read_summary()
    monkeypatch.setattr(tiny, "tidy", lambda text: text.replace("a", "a a"))
    resumed = train(own, "trainer.max_epochs=4").read_summary()
    whole = train(own, "trainer.max_epochs=4", name="whole").read_summary()
    assert resumed.baseline == whole.baseline != before.baseline
    assert resumed.baseline_validation == whole.baseline_validation
    assert resumed.best["words"] == whole.best["words"] > before.best["words"]


def test_a_moved_run_with_a_moved_model_and_corpus_goes_on(
    train, tiny_model, tiny_corpus, tmp_path
):
    train("callbacks=minimal").path.rename(tmp_path / "moved")
    model = shutil.copytree(tiny_model, tmp_path / "model")
    corpus = shutil.copytree(tiny_corpus, tmp_path / "corpus")
    options = [f"model.name={model}", f"data.root={corpus}", "trainer.max_epochs=3"]
    assert list(validations(train("callbacks=minimal", *options, name="moved"))) == [4, 8, 12]


def truncate(path):
    path.write_bytes(path.read_bytes()[:5_000])


def flip_a_weights_bit(path):
    with zipfile.ZipFile(path) as archive:
        member = next(info for info in archive.infolist() if "/data/" in info.filename)
        content = archive.read(member)
    whole = bytearray(path.read_bytes())
    whole[whole.index(content)] ^= 1
    path.write_bytes(whole)


def rewrite(change):
    def damage(path):
        checkpoint = torch.load(path)
        change(checkpoint)
        torch.save(checkpoint, path)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (truncate, "is damaged"),
        (flip_a_weights_bit, "is damaged"),
        (rewrite(lambda c: c.update(extra=Path("pickled"))), "is damaged"),
        (rewrite(lambda c: c["state_dict"].popitem()), "lacks 1 of the model's trainable weights"),
        (rewrite(lambda c: c.update(format=3)), "format 3"),
        (Path.unlink, "no resume.ckpt"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_nothing_changes(finished, refusal, damage, message):
    damage(finished.checkpoint_path)
    before = snapshot(finished)
    assert message in refusal("trainer.max_epochs=3")
    assert snapshot(finished) == before


def test_two_processes_cannot_share_a_folder_and_a_killed_one_leaves_no_lock(
    train, refusal, tiny_overrides, tmp_path
):
    run, options = RunFolder(tmp_path / "run"), ["data.num_workers=1", "callbacks=minimal"]
    arguments = [*tiny_overrides, *options, f"hydra.run.dir={run.path}"]
    first = faults.start([*arguments, f"+callbacks.wait._target_={faults.__name__}.StandStill"])
    try:
        wait_for(run.checkpoint_path.exists)
        assert "Another process is training" in refusal(*options)
        assert run.read_summary().status == "running"
    finally:
        first.kill()
        first.join()
    assert train(*options).read_summary().status == "completed"


def test_a_nan_loss_fails_the_run_and_keeps_the_last_good_files(train, refusal, monkeypatch):
    run = train("callbacks=minimal")
    good = adapter_bytes(run), run.checkpoint_path.read_bytes()
    embed = windows.embed_audio
    monkeypatch.setattr(windows, "embed_audio", lambda *given: embed(*given) * torch.nan)
    assert "not finite at step 9" in refusal("callbacks=minimal", "trainer.max_epochs=3")
    assert run.read_summary().status == "failed"
    assert (adapter_bytes(run), run.checkpoint_path.read_bytes()) == good


def test_a_full_disk_fails_the_run_which_goes_on_once_there_is_room(
    train, refusal, monkeypatch, tmp_path
):
    original, saves = torch.save, []

    def save(checkpoint, file):
        saves.append(None)
        with Path("/dev/full").open("wb", buffering=0) as full:
            original(checkpoint, full if len(saves) == 3 else file)

    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    monkeypatch.setattr(torch, "save", save)
    assert "The disk is full (No space left" in refusal()
    run = RunFolder(tmp_path / "run")
    assert run.read_summary().status == "failed"
    assert read_checkpoint(run.checkpoint_path)["global_step"] == 4
    assert outcome(train()) == outcome(train(name="whole"))


def test_a_run_outlives_its_wandb_connection(train, monkeypatch, capsys):
    def lose(*_):
        raise ConnectionResetError("Connection lost")

    monkeypatch.setattr("lightning.pytorch.loggers.WandbLogger.log_metrics", lose)
    assert outcome(train("logger=wandb")) == outcome(train(name="without"))
    assert capsys.readouterr().err.count("W&B gets no more") == 1


def test_the_stored_run_of_format_1_resumes(train, tmp_path):
    """The fixture was interrupted in its second epoch. It must never be made again."""
    stored = RunFolder(shutil.copytree(PROJECT / "tests/fixtures/run-format-1", tmp_path / "run"))
    before, overrides = stored.read_metrics(), yaml.safe_load(stored.overrides_path.read_text())
    assert (stored.read_summary().status, stored.read_summary().steps) == ("interrupted", 6)
    settings = [o for o in overrides if not o.startswith(("model.name", "data.root"))]
    released.let_use_the_fitted_window(tmp_path / "whole")
    resumed, whole = train(*settings), train(*settings, *released.DEFAULTS, name="whole")
    assert resumed.read_summary().status == "completed"
    assert resumed.read_metrics()[: len(before)] == before
    # Not bit for bit: another processor or torch rounds differently.
    expected = validations(whole, "val/loss")
    assert validations(resumed, "val/loss") == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_a_run_killed_fifty_times_ends_as_if_never_killed(tiny_overrides, tmp_path):
    options = [*NOISY, *ANNEALING, "callbacks=adaptive_schedule", "trainer.max_epochs=30"]
    script = (sys.executable, str(PROJECT / "scripts" / "kill_and_resume.py"), str(tmp_path))
    output = finish(command(*tiny_overrides, *options, program=script), timeout_seconds=600)
    assert "Killed 50 times" in output
    assert outcome(RunFolder(tmp_path / "killed")) == outcome(RunFolder(tmp_path / "whole"))
