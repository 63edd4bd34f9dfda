import logging
import os
from pathlib import Path

import pytest

from tests.support import tiny
from tests.support.runs import train_into

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
# Tiny models gain nothing from more, and equal thread counts keep processes bit for bit alike.
os.environ["OMP_NUM_THREADS"] = "1"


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


@pytest.fixture(scope="session")
def tiny_corpus(tmp_path_factory):
    return tiny.write_corpus(tmp_path_factory.mktemp("corpora") / "tones")


@pytest.fixture(scope="session")
def tiny_overrides(tiny_model, tiny_corpus):
    return tiny.overrides(tiny_model, tiny_corpus)


@pytest.fixture(scope="session")
def trained_model(tiny_overrides, tmp_path_factory):
    """The tiny model after full fine-tuning, so that its transcripts are words."""
    overrides = [override for override in tiny_overrides if not override.startswith("adapter.")]
    options = ["adapter=full", "optimizer.lr=0.01", "trainer.max_epochs=10", "callbacks=minimal"]
    run = train_into(tmp_path_factory.mktemp("full") / "run", *overrides, *options)
    return run.adapters_path / "best"


@pytest.fixture
def train(tiny_overrides, tmp_path):
    """Trains the tiny model in this process, as `eartune train` would, and returns the folder."""

    def run(*overrides, name="run"):
        return train_into(tmp_path / name, *tiny_overrides, *overrides)

    return run


@pytest.fixture
def refusal(train, capsys):
    """Like `train`, for a run that must be refused; returns what it printed as errors."""

    def run(*overrides, **options):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            train(*overrides, **options)
        errors = capsys.readouterr().err
        assert stop.value.code not in (0, None)
        assert "Traceback" not in errors
        return errors

    return run


@pytest.fixture(autouse=True)
def _messages_reach_caplog():
    yield
    # A training command gives the package's logger a handler of its own.
    logger = logging.getLogger("eartune")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)
