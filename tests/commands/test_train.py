import json
import subprocess
import sys
from itertools import cycle

import jiwer
import pytest
import soundfile
import torch
from peft import PeftModel
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import eartune
from eartune.runs import RunFolder
from eartune.scoring import make_normalizer
from tests.support import tiny
from tests.support.runs import (
    ANNEALING,
    NOISY,
    PROJECT,
    history,
    last_weights,
    read_wandb,
    train_into,
    trained_adapter,
    validations,
    wandb_curve,
)

CALLBACKS = ["default", "wer_early_stop", "adaptive_schedule", "adapter_checkpoint", "minimal"]
CALLBACKS += ["[wer_early_stop,adaptive_schedule]", "[wer_early_stop,adapter_checkpoint]"]
CALLBACKS += ["[adaptive_schedule,adapter_checkpoint]"]


@pytest.fixture(scope="module")
def run(tiny_overrides, tmp_path_factory):
    options = [
        "callbacks=adapter_checkpoint",
        "logger=wandb",
        "logger.wandb.upload_transcripts=true",
        "trainer.max_epochs=10",
    ]
    return train_into(tmp_path_factory.mktemp("train") / "run", *tiny_overrides, *options)


@pytest.fixture(scope="module")
def plain_weights(tiny_overrides, tmp_path_factory):
    return last_weights(train_into(tmp_path_factory.mktemp("plain"), *tiny_overrides))


def test_the_summary_and_the_metrics_tell_the_same_story(run):
    summary, rates = run.read_summary(), validations(run)
    assert (summary.format, summary.status, summary.steps, summary.epochs) == (
        2,
        "completed",
        40,
        10,
    )
    assert list(rates) == list(range(4, 41, 4))
    assert (summary.best["step"], summary.best["wer"]) == min(rates.items(), key=lambda r: r[::-1])
    assert summary.final["wer"] < summary.baseline["wer"]
    assert summary.final["split"] == summary.baseline["split"] == "test"
    assert 0 < summary.seconds["train"] + summary.seconds["validation"] < summary.seconds["total"]
    logged = {key for line in run.read_metrics() for key in line}
    counts = ["wer", "cer", "substitutions", "deletions", "insertions", "runaways"]
    assert {f"val/{name}" for name in [*counts, "loss", "token_accuracy"]} <= logged
    assert {"train/loss", "train/token_accuracy", "step", "epoch", "seconds"} <= logged


def stock_wer(model, processor, corpus):
    clips = tiny.read_manifest(corpus / "test.jsonl")
    audio = [soundfile.read(corpus / clip["audio_filepath"])[0] for clip in clips]
    features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
    tokens = model.generate(input_features=features, language="en", task="transcribe")
    heard = map(make_normalizer(), processor.batch_decode(tokens, skip_special_tokens=True))
    return jiwer.wer([clip["text"] for clip in clips], list(heard))


def test_stock_transformers_and_peft_reproduce_the_final_wer(run, tiny_model, tiny_corpus):
    base = WhisperForConditionalGeneration.from_pretrained(tiny_model)
    model = PeftModel.from_pretrained(base, run.adapters_path / "best")
    processor = WhisperProcessor.from_pretrained(tiny_model)
    assert stock_wer(model, processor, tiny_corpus) == run.read_summary().final["wer"]


def test_full_fine_tuning_saves_a_whole_model(tiny_overrides, trained_model, tiny_corpus, tmp_path):
    overrides = tiny.without_adapter_settings(tiny_overrides)
    overrides += ["adapter=full", f"model.name={trained_model}", "optimizer.lr=1e-3"]
    run = train_into(tmp_path, *overrides, "model.window=full")
    best, _ = trained_adapter(run)
    model, start = map(WhisperForConditionalGeneration.from_pretrained, (best, trained_model))
    assert not model.proj_out.weight.equal(start.proj_out.weight)
    wer = stock_wer(model, WhisperProcessor.from_pretrained(best), tiny_corpus)
    assert wer == eartune.evaluate(best, tiny_corpus).wer < 1


def test_whoever_may_read_the_run_may_read_its_adapter(run):
    modes = {file.stat().st_mode for file in (run.adapters_path / "best").iterdir()}
    assert modes == {(run.path / "summary.json").stat().st_mode}


def test_wandb_has_the_config_the_curve_the_summary_and_transcripts(run):
    stored, summary = read_wandb(run), run.read_summary()
    assert stored["exit_code"] == 0
    assert stored["config"]["adapter"]["rank"] == 4
    assert stored["config"]["logger"]["wandb"]["mode"] == "offline"  # resolved
    assert stored["summary"]["best/wer"] == summary.best["wer"]
    assert stored["summary"]["final/wer"] == summary.final["wer"]
    assert stored["summary"]["reason"] == summary.reason
    assert wandb_curve(run) == validations(run)
    (table,) = (run.path / "wandb" / "latest-run").glob("files/media/table/transcripts*")
    after = [clip.hypothesis for clip in run.read_predictions("final")]
    assert [row[3] for row in json.loads(table.read_text())["data"]] == after


@pytest.mark.parametrize(("logger", "file"), [("csv", "metrics.csv"), ("tensorboard", "events*")])
def test_other_loggers_write_into_the_run_folder(train, logger, file):
    (written,) = train(f"logger={logger}").path.glob(f"{logger}/*/{file}")
    assert b"val/wer" in written.read_bytes()


@pytest.mark.parametrize(
    ("callbacks", "scheduler"), list(zip(CALLBACKS, cycle(["plateau", "cosine", "constant"])))
)
def test_every_choice_of_callbacks_and_every_scheduler_trains(train, capsys, callbacks, scheduler):
    run = train(f"callbacks={callbacks}", f"scheduler={scheduler}", "trainer.max_epochs=3")
    assert run.read_summary().steps == max(validations(run)) == 12
    assert (run.adapters_path / "best" / "adapter_model.safetensors").exists()
    assert run.checkpoint_path.exists()
    assert "epoch 3, step 12: WER" in capsys.readouterr().out


def test_validating_more_or_less_often_changes_no_weight_at_any_step(train):
    common = [*NOISY, *ANNEALING, "callbacks=adapter_checkpoint", "trainer.max_epochs=4"]
    common += [f"callbacks.adapter_checkpoint.{o}" for o in ("every_n_steps=1", "keep_last=null")]
    often = train(*common, "trainer.val_check_interval=1", "trainer.num_sanity_val_steps=1")
    seldom = train(*common, "trainer.check_val_every_n_epoch=3", name="seldom")
    assert (len(validations(often)), list(validations(seldom))) == (16, [12, 16])
    for step in range(1, 17):
        file = f"checkpoint-{step}/adapter_model.safetensors"
        assert (often.adapters_path / file).read_bytes() == (
            seldom.adapters_path / file
        ).read_bytes()


@pytest.mark.parametrize(
    "setting",
    [
        NOISY[0],
        NOISY[2],
        "replay=builtin",
        "objective.spec_augment=0",
        "objective.label_smoothing=0.1",
        "seed=1",
    ],
)
def test_a_setting_reaches_training(train, plain_weights, setting):
    assert last_weights(train(setting)) != plain_weights


@pytest.mark.parametrize("annealing", ANNEALING[1:])
def test_an_annealed_value_from_yaml_reaches_training_and_the_log(train, plain_weights, annealing):
    annealed = train(ANNEALING[0], annealing)
    assert last_weights(annealed) != plain_weights
    assert any(key.startswith("anneal/") for key in history(annealed)[0])


def test_accumulation_weights_tokens_so_it_equals_one_large_batch(train):
    common = ["objective.spec_augment=0", "trainer.max_steps=1", "trainer.log_every_n_steps=1"]
    whole = history(train(*common, "data.batch_size=16"))[0]
    parts = history(train(*common, "trainer.accumulate_grad_batches=4", name="parts"))[0]
    for key in ("train/loss", "train/gradient_norm", "train/token_accuracy"):
        assert parts[key] == pytest.approx(whole[key], rel=1e-4)


class Inspection:
    """Handlers named from YAML."""

    frozen = None
    problems = None

    @classmethod
    def before_step(cls, context):
        module = context.module
        frozen = [p.detach().clone() for p in module.parameters() if not p.requires_grad]
        cls.frozen = cls.frozen or frozen
        cls.problems = cls.problems or []
        cls.problems += [name for name, child in module.named_modules() if not child.training]
        cls.problems += [a.shape for a, b in zip(cls.frozen, frozen, strict=True) if not a.equal(b)]


def test_every_module_is_in_training_mode_and_base_weights_never_change(train, monkeypatch):
    monkeypatch.setattr(tiny, "inspect", Inspection.before_step, raising=False)
    handler = "{_target_:tests.support.tiny.inspect,_partial_:true}"
    train(ANNEALING[0], f"+callbacks.events.handlers.before_step={handler}", "callbacks=minimal")
    assert Inspection.frozen
    assert Inspection.problems == []


def test_mixed_precision_and_batches_by_seconds_train(train):
    run = train("trainer.precision=bf16-mixed", "data.batch_seconds=4", "trainer.max_epochs=6")
    losses = list(validations(run, "train/loss").values())
    assert losses[-1] < losses[0]


def test_the_base_model_and_the_adapter_are_scored_at_the_full_window(train):
    cached, full = (
        train("optimizer.lr=0"),
        train("optimizer.lr=0", "model.window=full", name="full"),
    )
    for name in ("baseline", "final"):
        assert cached.read_predictions(name) == full.read_predictions(name)
    assert validations(cached, "val/loss") != validations(full, "val/loss")


def test_early_stopping_ends_the_run_and_the_table_says_why(train_command, capsys):
    stopping = ["callbacks=wer_early_stop", "callbacks.early_stopping.patience=2"]
    summary = train_command(*stopping, "optimizer.lr=0", "trainer.max_epochs=9").read_summary()
    assert (summary.status, summary.epochs, summary.best["step"]) == ("early_stopped", 3, 0)
    shown = capsys.readouterr().out
    for part in ("before", "after", "not significant", summary.reason, "adapters/best", "next"):
        assert part in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("limit", "reason"),
    [("trainer.max_steps=3", "max_steps=3"), ("trainer.max_time={seconds:1}", "max_time")],
)
def test_other_limits_end_a_run_whose_last_step_is_validated(train, limit, reason):
    run = train(limit, "trainer.max_epochs=-1", "callbacks=adaptive_schedule")
    summary = run.read_summary()
    assert (summary.status, summary.steps) == ("completed", max(validations(run)))
    assert reason in summary.reason


def test_a_gain_that_only_misses_the_threshold_is_scored_as_the_last_adapter(train):
    run = train("callbacks.adapter_checkpoint.threshold=0", "scoring.monitor=cer")
    summary = run.read_summary()
    assert (summary.best, summary.adapter) == (None, "adapters/last")
    assert not (run.adapters_path / "best").exists()
    assert "No validation qualified" in summary.warnings[0]


def test_adapters_can_go_to_another_folder_and_the_run_still_keeps_its_best(train, tmp_path):
    run = train(
        f"callbacks.adapter_checkpoint.dirpath={tmp_path / 'elsewhere'}", "scoring.monitor=cer"
    )
    assert (tmp_path / "elsewhere" / "checkpoint-8").is_dir()
    assert [path.name for path in run.adapters_path.iterdir()] == ["best"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+callbacks.patience=3", "callbacks.patience is 3"),
        ("+callbacks.odd._target_=pathlib.Path", "no Lightning callback"),
        ("+callbacks.odd._target_=no.Such", "callbacks.odd"),
        ("callbacks.early_stopping.patience=0", "patience=0"),
        ("callbacks.adaptive_schedule.decay=0.1", "decay=0.1"),
        ("model.window=short", "fitted, full"),
        ("model.window=fitted", "only runs that began with it"),
        ("data.root=/no/such/corpus", "/no/such/corpus"),
        ("data.batch_size=0", "data.batch_size"),
        ("+data.batchsize=2", "data.batchsize"),
        ("data.language=xx", "Borrow"),
        ("optimizer.lr=-1", "learning rate"),
        ("scoring.monitor=bleu", "auto, wer, cer"),
        ("trainer.precision=8", "trainer"),
        ("experiment=annealed_mix", "data.extra.general.root"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(train_command, capsys, override, message):
    with pytest.raises(SystemExit, match="2"):
        train_command(override)
    printed = capsys.readouterr().err
    assert message in printed
    assert "Traceback" not in printed


def test_running_out_of_memory_names_the_settings_to_change(refusal, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "eartune.recognizers.WhisperRecognizer.loss", lambda *_: torch.empty(2**46).fill_(0)
    )
    assert "data.batch_size" in refusal()
    assert RunFolder(tmp_path / "run").read_summary().status == "failed"


@pytest.mark.parametrize(
    ("override", "meant"),
    [
        ("trainer.max_epoch=3", ["trainer.max_epochs?"]),
        ("trainr.max_epochs=3", ["trainer?"]),
        ("callbacks.early_stoping.patience=3", ["callbacks.early_stopping?"]),
        ("trainer.zzz=3", []),
        ("callbacks=zzz", []),
    ],
)
def test_a_mistyped_key_is_refused_with_the_nearest_one(train_command, capsys, override, meant):
    with pytest.raises(SystemExit, match="1"):
        train_command(override)
    assert capsys.readouterr().err.partition("Did you mean")[2].split() == meant


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["train", "no_key=1"]])
def test_help_and_mistyped_overrides_need_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "eartune", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=PROJECT, check=False)
    assert (result.returncode != 0) == ("no_key=1" in arguments)
    assert " torch\n" not in result.stderr
