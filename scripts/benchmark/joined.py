"""Clips joined into long recordings with faulty transcripts, and the truth about them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import soundfile

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.corpora import Utterance, load_clip


@dataclass(frozen=True)
class Spoken:
    """One of the clips, at its place in the recording."""

    start: float
    end: float
    text: str
    is_typed: bool


def write_joined(
    clips: Sequence[Utterance],
    path: Path,
    unspoken: Sequence[str] = (),
    fault_share: float = 0.0,
    separator: str = "\n",
) -> list[Spoken]:
    """Write the clips end to end, and their texts beside them.

    `fault_share` of the texts are left out, and as many of `unspoken` are put in.
    """
    generator, faults = random.Random(0), round(fault_share * len(clips))
    untyped = set(generator.sample(range(len(clips)), faults))
    places = generator.sample(range(len(clips)), faults)
    added = dict(zip(places, generator.sample(unspoken, faults), strict=True))
    truth, lines = [], []
    path.parent.mkdir(parents=True, exist_ok=True)
    with soundfile.SoundFile(path, "w", SAMPLE_RATE_HZ, 1) as recording:
        for index, clip in enumerate(clips):
            start = recording.frames / SAMPLE_RATE_HZ
            recording.write(load_clip(clip).clip(-1, 1))
            truth.append(
                Spoken(start, recording.frames / SAMPLE_RATE_HZ, clip.text, index not in untyped)
            )
            lines += [added[index]] if index in added else []
            lines += [] if index in untyped else [clip.text]
    path.with_suffix(".txt").write_text(separator.join(lines) + "\n", "utf-8")
    return truth
