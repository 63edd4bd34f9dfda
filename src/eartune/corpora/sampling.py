"""Choosing among clips: a few that stand for a whole set, or a validation set."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from eartune.corpora.pooling import lot_of
from eartune.corpora.records import Utterance
from eartune.errors import EartuneError

Clip = TypeVar("Clip")

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT_CLIPS = 1_000  # more would slow every validation and sharpen it little
# The most of a corpus that one speaker, or one recording, may be and still be held out whole.
MAX_SPEAKER_SHARE, MAX_RECORDING_SHARE = 0.25, 0.5

Group = Sequence[Utterance]


def spread_evenly(clips: Sequence[Clip], max_clips: int) -> list[Clip]:
    """Up to `max_clips` from the first to the last, since a manifest is often in speaker order."""
    places = np.linspace(0, len(clips) - 1, min(len(clips), max_clips), dtype=int)
    return [clips[place] for place in places]


def choose_held_out(
    train: Sequence[Utterance], seed: int, was_trained_on: Callable[[Utterance], bool]
) -> tuple[set[str], str]:
    """The ids of about a tenth of the clips, and words that say how they were chosen.

    They are whole speakers if some come near a tenth, else whole recordings, else lone clips. None
    is model-labelled, or one that the model `was_trained_on` before this run.
    """
    clips = [clip for clip in train if not clip.model_labelled]
    if len(clips) < 2:
        raise EartuneError(
            "One usable clip is too few to hold out a validation set. Add clips, or set data.val."
        )
    seen = {clip.id for clip in clips if was_trained_on(clip)}
    if len(seen) == len(clips):
        raise EartuneError(
            "The model that this run starts from has trained on every clip, so none can validate "
            "it. Set data.val to other clips."
        )
    wanted = min(max(round(HELD_OUT_SHARE * len(clips)), 1), MAX_HELD_OUT_CLIPS)

    def in_drawn_order(groups: dict[str, Group]) -> list[Group]:
        drawn = (groups[name] for name in sorted(groups, key=lambda name: lot_of(name, seed)))
        return [group for group in drawn if seen.isdisjoint(clip.id for clip in group)]

    speakers = {str(g[0].speaker): g for g in _grouped(clips, lambda clip: clip.speaker)}
    recordings = {
        min(clip.id for clip in group): group
        for group in _grouped(clips, lambda clip: clip.digest or (clip.audio, clip.source))
    }
    for unit, groups, max_share in (
        ("speakers", speakers, MAX_SPEAKER_SHARE),
        ("recordings", recordings, MAX_RECORDING_SHARE),
    ):
        if chosen := _near(wanted, in_drawn_order(groups), max_share * len(clips)):
            ids = {clip.id for group in chosen for clip in group}
            return ids, f"all those of {len(chosen)} of the {len(groups)} {unit}"
    lone = in_drawn_order({clip.id: [clip] for clip in clips})[:wanted]
    return {clip.id for (clip,) in lone}, "by clip, as no whole speaker or recording can be spared"


def _grouped(clips: Sequence[Utterance], key: Callable[[Utterance], Hashable]) -> list[Group]:
    groups = defaultdict(list)
    for clip in clips:
        groups[key(clip)].append(clip)
    return [group for name, group in groups.items() if name is not None]


def _near(wanted: int, groups: Sequence[Group], max_clips: float) -> list[Group]:
    """Pick groups with half to twice the wanted clips in all, or else the smallest larger one."""
    chosen, held = [], 0
    for group in groups:
        if held < wanted and held + len(group) <= min(2 * wanted, max_clips):
            chosen.append(group)
            held += len(group)
    if 2 * held >= wanted:
        return chosen
    return sorted((group for group in groups if wanted < len(group) <= max_clips), key=len)[:1]
