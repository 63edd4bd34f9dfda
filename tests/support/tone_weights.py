"""Weights with which the tiny model hears the tones: `python -m tests.support.tone_weights`.

They are stored, since 400 steps at this rate end somewhere else on each kind of processor.
"""

import shutil
import tempfile
from pathlib import Path

from tests.support import tiny
from tests.support.runs import PROJECT, train_into

TONE_WEIGHTS = PROJECT / "tests" / "fixtures" / "tone-weights.safetensors"


def train_tone_weights(folder):
    corpus = tiny.write_corpus(folder / "tones", train=128, seed=5)
    overrides = tiny.overrides(tiny.write_model(folder / "model"), corpus)
    overrides = tiny.without_adapter_settings(overrides)
    overrides += ["adapter=full", "model.window=full", "objective.spec_augment=0"]
    overrides += ["optimizer.lr=0.01", "data.batch_size=8", "callbacks=minimal"]
    overrides += ["trainer.max_epochs=25", "trainer.check_val_every_n_epoch=25"]
    return train_into(folder / "run", *overrides).adapters_path / "best" / "model.safetensors"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(train_tone_weights(Path(scratch)), TONE_WEIGHTS)
