import gc
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from eartune.commands.cli import main
from eartune.errors import EartuneError
from eartune.runs import RunFolder
from tests.support import quick_configs, tiny
from tests.support.runs import train_into
from tests.support.tone_weights import TONE_WEIGHTS

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
# Tiny models gain nothing from more, and equal thread counts keep processes bit for bit alike.
os.environ["OMP_NUM_THREADS"] = "1"
quick_configs.install()


def pytest_collection_finish():
    gc.freeze()  # or each collection walks through all of torch and transformers


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["EARTUNE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def corpora():
    default = Path(__file__).parents[2] / "shared" / "corpora"
    folder = Path(os.environ.get("EARTUNE_CORPORA", default))
    if not folder.is_dir():
        pytest.skip("needs real speech: set EARTUNE_CORPORA to the folder that holds it")
    return folder.resolve()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("tiny-whisper"))


@pytest.fixture(autouse=True)
def _check_restyles_with_no_real_model(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("eartune.api.corpora.DEFAULT_MODEL", tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def tiny_ctc_model(tmp_path_factory):
    return tiny.write_ctc_model(tmp_path_factory.mktemp("tiny-wav2vec2"))


@pytest.fixture(scope="session")
def tiny_corpus(tmp_path_factory):
    return tiny.write_corpus(tmp_path_factory.mktemp("corpora") / "tones")


@pytest.fixture(scope="session")
def tiny_overrides(tiny_model, tiny_corpus):
    return tiny.overrides(tiny_model, tiny_corpus)


@pytest.fixture(scope="session")
def trained_model(tmp_path_factory):
    """The tiny model after full fine-tuning, so that its transcripts are words."""
    folder = tiny.write_model(tmp_path_factory.mktemp("trained-whisper"))
    shutil.copyfile(TONE_WEIGHTS, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def adapted_run(trained_model, tiny_overrides, tmp_path_factory):
    """An adapter that has taught the trained model to say b for a. Tests only read it."""
    folder = tmp_path_factory.mktemp("adapted")
    corpus = tiny.write_corpus(folder / "renamed", train=32, seed=2)
    for manifest in corpus.glob("*.jsonl"):
        clips = tiny.read_manifest(manifest)
        tiny.write_manifest(manifest, [c | {"text": c["text"].replace("a", "b")} for c in clips])
    options = [f"model.name={trained_model}", f"data.root={corpus}", "trainer.max_epochs=6"]
    options += ["model.window=full", "callbacks=minimal", "objective.spec_augment=0"]
    return train_into(folder / "run", *tiny_overrides, *options)


@pytest.fixture
def tones_are_speech(monkeypatch):
    """For the tiny models' tones, which the real detector rightly takes for no speech."""

    def find_tones(audio):
        is_loud = np.abs(audio[: len(audio) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.1
        return (np.flatnonzero(np.diff([0, *is_loud, 0])).reshape(-1, 2) / 100).tolist()

    for module in ("audio.vad", "inference.transcriber"):
        monkeypatch.setattr(f"eartune.{module}.find_speech", find_tones)


@pytest.fixture
def eartune(capsys):
    """Runs a command in this process, checks its exit code, and returns what it printed."""

    def run(*arguments, exit_code=0):
        capsys.readouterr()
        code = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert code == exit_code, printed.err
        return printed

    return run


@pytest.fixture
def train(tiny_overrides, tmp_path):
    """Trains the tiny model through `eartune.train`, and returns the folder."""

    def run(*overrides, name="run", callbacks=()):
        return train_into(tmp_path / name, *tiny_overrides, *overrides, callbacks=callbacks)

    return run


@pytest.fixture
def train_command(tiny_overrides, tmp_path):
    """Like `train`, through the command, for tests of what it prints and how it exits."""

    def run(*overrides, name="run"):
        assert main(["train", *tiny_overrides, *overrides, f"hydra.run.dir={tmp_path / name}"]) == 0
        return RunFolder(tmp_path / name)

    return run


@pytest.fixture
def refusal(train):
    """Like `train`, for a run that must be refused; returns the message."""

    def run(*overrides, **options):
        with pytest.raises(EartuneError) as refused:
            train(*overrides, **options)
        return str(refused.value)

    return run


@pytest.fixture
def released_inputs(tiny_model, tiny_ctc_model, tiny_corpus, tmp_path, monkeypatch):
    """A working folder that has the models and the corpus where the stored commands name them."""
    monkeypatch.chdir(tmp_path)
    inputs = {"tiny-whisper": tiny_model, "tiny-wav2vec2": tiny_ctc_model, "tones": tiny_corpus}
    for name, folder in inputs.items():
        Path(name).symlink_to(folder)
