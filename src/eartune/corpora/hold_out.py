"""Take a validation set out of the training clips."""

import hashlib
import heapq
from collections import Counter
from dataclasses import replace

from eartune.corpora.records import Split
from eartune.errors import EartuneError

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT_CLIPS = 1_000  # more would slow every validation and sharpen it little
MIN_SPEAKERS = 10


def hold_out(train: Split, seed: int) -> tuple[Split, Split, str]:
    """What is left to train on, the validation split, and a sentence that says what was done."""
    clips = [clip for clip in train.utterances if not clip.model_labelled]
    if len(clips) < 2:
        raise EartuneError(
            "One usable clip is too few to hold out a validation set. Add clips, or set data.val."
        )
    wanted = min(max(round(HELD_OUT_SHARE * len(clips)), 1), MAX_HELD_OUT_CLIPS)

    def lot(name: str) -> bytes:
        # Unlike a shuffle, this keeps the choice when the manifest is reordered or grows.
        return hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()

    clips_of = Counter(clip.speaker for clip in clips if clip.speaker is not None)
    speakers, held = set(), 0
    if len(clips_of) >= MIN_SPEAKERS:
        for speaker in sorted(clips_of, key=lot):
            if held < wanted and held + clips_of[speaker] <= 2 * wanted:
                speakers.add(speaker)
                held += clips_of[speaker]
    if 2 * held >= wanted:
        ids = {clip.id for clip in clips if clip.speaker in speakers}
        how = f"all those of {len(speakers)} of the {len(clips_of)} speakers"
    else:
        ids = set(heapq.nsmallest(wanted, (clip.id for clip in clips), key=lot))
        how = "by clip, as there are too few known speakers to hold out whole ones"
    note = (
        f"There is no validation split, so {len(ids)} of the {len(clips)} training clips are held "
        f"out ({how}; seed {seed}). Set data.val to choose your own."
    )
    return (
        replace(train, utterances=[clip for clip in train.utterances if clip.id not in ids]),
        Split("val", [clip for clip in clips if clip.id in ids], [], train.layout, train.reading),
        note,
    )
