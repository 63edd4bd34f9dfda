"""On a real GPU, with no network and no pretrained weights: `make test-gpu`."""

import os
import subprocess
import sys

import pytest
import torch

import eartune
from eartune.demo import DEMO_CORPUS
from tests.support import faults, released, tiny, tiny_families
from tests.support.conformance import validation_loss
from tests.support.runs import (
    KEEPING,
    PROJECT,
    command,
    finish,
    sweep_into,
    train_into,
    trained_adapter,
    validations,
)

# EARTUNE_TEST_DEVICE=cpu tries these tests themselves where there is no GPU.
DEVICE = os.environ.get("EARTUNE_TEST_DEVICE", "cuda")
SHAPES = ["small", "large-v3"] if DEVICE == "cuda" else ["tiny"]

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.fixture(autouse=True, params=["0", "1"], ids=["plain", "graphs"])
def graphs(request, monkeypatch):
    monkeypatch.setenv("EARTUNE_CUDA_GRAPHS", request.param)


@pytest.fixture(scope="module")
def settings(tiny_overrides, trained_model):
    options = [f"model.name={trained_model}", "optimizer.lr=2e-3", "trainer.log_every_n_steps=1"]
    return [*tiny_overrides, *options, f"trainer.accelerator={DEVICE}"]


def losses(run):
    return released.step_losses(run.path)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("family", ["whisper", "ctc"])
def test_half_precision_follows_the_cpus_losses(settings, tmp_path, tiny_corpus, family, precision):
    if DEVICE == "cuda" and precision == "bf16-mixed" and not torch.cuda.is_bf16_supported():
        pytest.skip("this GPU has no bf16")
    if family == "ctc":  # without dropout, which a GPU draws differently
        model = tiny.write_ctc_model(tmp_path / "model", dropout=0.0)
        settings = [*settings, "model=wav2vec2", f"model.name={model}"]
    run = train_into(tmp_path / "gpu", *settings, f"trainer.precision={precision}")
    on_cpu = train_into(tmp_path / "cpu", *settings, "trainer.accelerator=cpu")
    # A loss scaler may skip its first steps, which then differ by those updates.
    assert losses(run) == pytest.approx(losses(on_cpu), rel=0.1, abs=0.05)
    assert eartune.evaluate(run.path, tiny_corpus).wer == run.read_summary().final["wer"]


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("family", tiny_families.WRITERS)
def test_what_a_gpu_validated_is_what_a_cpu_loads(
    settings, tmp_path, tiny_corpus, family, precision
):
    model = tiny_families.WRITERS[family](tmp_path / "model")
    options = [f"model={family}", f"model.name={model}", f"trainer.precision={precision}"]
    options += ["model.target_lang=deu"] * (family == "mms")
    run = train_into(
        tmp_path / "run", *settings, *options, "callbacks=minimal", "trainer.max_epochs=3"
    )
    summary, curve = run.read_summary(), validations(run, "val/loss")
    assert curve[12] < curve[4]
    adapter, step = trained_adapter(run)
    assert validation_loss(adapter, tiny_corpus) == pytest.approx(curve[step], rel=0.03)
    assert eartune.evaluate(run.path, tiny_corpus).cer == summary.final["cer"]


def test_a_resumed_run_follows_the_whole_one(settings, tmp_path, monkeypatch):
    settings = [*settings, *KEEPING]
    whole = train_into(tmp_path / "whole", *settings)
    step = "eartune.training.module.SpeechModule.training_step"
    faults.signal_at(step, 6, "SIGTERM", monkeypatch)
    with pytest.raises(SystemExit):
        train_into(tmp_path / "cut", *settings)
    # Not bit for bit: a GPU's backward kernels add in no fixed order.
    assert losses(train_into(tmp_path / "cut", *settings)) == pytest.approx(losses(whole), rel=0.02)


def test_one_rank_of_ddp_follows_the_plain_run(settings, tmp_path):
    """On a GPU that is NCCL, and DDP's hooks on gradients that graphs have computed."""
    finish(command(*settings, "trainer.strategy=ddp", f"hydra.run.dir={tmp_path / 'ddp'}"))
    plain = train_into(tmp_path / "plain", *settings)
    assert released.step_losses(tmp_path / "ddp") == pytest.approx(losses(plain), rel=0.02)


def test_a_shared_cell_follows_the_plain_run(settings, tmp_path):
    patience, settings = (
        "callbacks.early_stopping.patience",
        [*settings, "callbacks=wer_early_stop"],
    )
    cells = sweep_into(tmp_path / "sweep", *settings, f"{patience}=1,4", "hydra/sweeper=shared")
    plain = train_into(tmp_path / "plain", *settings, f"{patience}=4")
    assert cells["patience=4"].read_summary().shared
    expected = pytest.approx(validations(plain, "val/loss"), rel=0.02)
    assert validations(cells["patience=4"], "val/loss") == expected


def test_an_export_transcribes_like_its_run(settings, tmp_path):
    run = train_into(tmp_path / "run", *settings)
    check = eartune.export(run.path, tmp_path / "exported")
    assert check.identical == check.clips > 0


@pytest.mark.parametrize("shape", SHAPES)
def test_a_step_is_faster_than_the_hugging_face_recipes(shape, tiny_model, tmp_path):
    times = 5 if os.environ["EARTUNE_CUDA_GRAPHS"] == "1" and DEVICE == "cuda" else 2
    benchmark = [sys.executable, "-m", "scripts.benchmark", DEMO_CORPUS, tmp_path, "logger=none"]
    options = ["--model", tiny_model, "--throughput", shape, "--epochs", "1"]
    options += ["--clips", "96" if DEVICE == "cuda" else "24", "1", "1"]
    table = subprocess.check_output([*benchmark, *options], cwd=PROJECT, text=True)
    print(table)
    (row,) = (line for line in table.splitlines() if "The median step" in line)
    assert float(row.split("|")[-2]) >= times
