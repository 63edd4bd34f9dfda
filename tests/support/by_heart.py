"""A few clips whose labels a model learns by heart, to see whether it can write them back."""

import numpy as np

from eartune.audio.decoding import load_audio
from tests.support import tiny

# In several scripts, with marks that the tiny Whisper's decoding bans and letters that no tiny
# CTC model has. All but the last begin with a bare space in the tiny tokenizer.
SHORT_LABELS = ["ฉันกิน", "我们#好", "Straße 12", "a wa#ki"]


def write_corpus(folder, labels, seconds_per_character=0.3):
    """Each character sounds as a pitch of its own."""
    folder.mkdir()
    characters, clips = sorted(set("".join(labels))), []
    pitches_hz = dict(zip(characters, np.geomspace(250, 5_000, len(characters)), strict=True))
    times = np.arange(int(16_000 * seconds_per_character)) / 16_000
    for index, label in enumerate(labels):
        tones = (0.3 * np.sin(2 * np.pi * pitches_hz[each] * times) for each in label)
        tiny.write_audio(folder / f"{index}.wav", *tones)
        clips.append({"audio_filepath": f"{index}.wav", "text": label, "language": "en"})
    tiny.write_manifest(folder / "train.jsonl", clips)
    return folder


def audio_of(corpus):
    return [load_audio(path) for path in sorted(corpus.glob("*.wav"))]


def settings(corpus):
    """To train, validate and test on the same clips, with nothing random in the way."""
    return [
        *(f"data.{split}={corpus / 'train.jsonl'}" for split in ("val", "test")),
        *("data.trust_splits=true", "data.joined_share=0", "data.silence_share=0"),
        *("replay=none", "scoring.drift_clips=0", "data.restyle=false", "data.speeds=[1.0]"),
        *("objective.spec_augment=0", "averaging=none", "adapter.rank=16", "scoring.monitor=cer"),
        *("callbacks=minimal", "trainer.max_epochs=-1", "trainer.check_val_every_n_epoch=1000"),
    ]
