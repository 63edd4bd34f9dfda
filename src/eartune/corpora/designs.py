"""The part of a corpus that one run of a study takes: a fold, or some of the training hours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from eartune.corpora.pooling import Group, linked_groups, lot_of, pooled, recording_of, seconds_of
from eartune.corpora.records import Corpus, Split, Utterance
from eartune.corpora.splitting import ListedCorpus, without_excluded
from eartune.errors import EartuneError

AUTOMATIC_FOLDS = 5


@dataclass(frozen=True)
class Folds:
    """Divides a corpus by speaker, so that each clip is a test clip in one fold.

    Args:
        count: How many there are. `speakers` is one for each; `auto` is that, but at most five.
        seed: Orders the speakers who have equally much audio.
    """

    count: int | str
    seed: int

    def __post_init__(self) -> None:
        if self.count not in ("auto", "speakers") and not (
            type(self.count) is int and self.count >= 2
        ):
            raise EartuneError(f"data.folds={self.count} must be auto, speakers, or 2 or more.")

    def divide(self, listed: ListedCorpus) -> list[Group]:
        """Each fold's test clips, about equal in duration."""
        clips = pooled(without_excluded(listed.corpus, listed.excluded))
        testable = [clip for clip in clips if not clip.model_labelled]
        groups = linked_groups(testable, [lambda c: c.speaker or recording_of(c)], self.seed)
        named = {"auto": min(AUTOMATIC_FOLDS, len(groups)), "speakers": len(groups)}
        count = named[self.count] if isinstance(self.count, str) else self.count
        if not 2 <= count <= len(groups):
            by_recording = "To divide by recording, set data.columns.speaker=none."
            fix = f"Set data.folds={len(groups)}." if len(groups) > 1 else by_recording
            raise EartuneError(
                f"data.folds={self.count} needs a speaker for each fold, and the corpus has only "
                f"{len(groups)}. {fix}"
            )
        folds: list[Group] = [[] for _ in range(count)]
        seconds = [0.0] * count
        for group in sorted(groups, key=seconds_of, reverse=True):
            shortest = seconds.index(min(seconds))
            folds[shortest] += group
            seconds[shortest] += seconds_of(group)
        return folds


def take_fold(listed: ListedCorpus, folds: Sequence[Group], fold: object) -> ListedCorpus:
    """The corpus with this fold as its test split, and all the rest to train and validate."""
    if type(fold) is not int or not 0 <= fold < len(folds):
        raise EartuneError(
            f"data.fold={'null' if fold is None else fold} must be from 0 to {len(folds) - 1}. "
            "To run every fold, add sweep=folds."
        )
    corpus, tested = without_excluded(listed.corpus, listed.excluded), folds[fold]
    ids, first = {clip.id for clip in tested}, corpus.splits[0]
    problems = [problem for split in corpus.splits for problem in split.problems]
    rest = [clip for clip in pooled(corpus) if clip.id not in ids]
    unit = "speaker" if all(clip.speaker for clip in tested) else "recording, for want of names"
    note = (
        f"All the corpus's clips make {len(folds)} folds, by {unit}. Fold {fold} tests "
        f"{len(tested):,} of them."
    )
    left_out = sum(corpus.excluded.values())  # each would have been some fold's test clip
    divided = Corpus(
        train=Split("train", rest, problems, first.layout, first.reading),
        val=None,
        test=Split("test", tested, [], first.layout, first.reading),
        notes=[*corpus.notes, note],
        excluded={"test": left_out} if left_out else {},
    )
    return replace(listed, corpus=divided, excluded={})


def check_max_hours(max_hours: float | None) -> None:
    if max_hours is not None and not (type(max_hours) in (int, float) and 0 < max_hours < math.inf):
        raise EartuneError(f"data.max_hours={max_hours} must be above 0, or null for all.")


def within_hours(corpus: Corpus, max_hours: float, seed: int) -> Corpus:
    """With only so much of its training audio. A smaller part lies wholly inside a larger one."""
    assert corpus.train
    clips: Sequence[Utterance] = corpus.train.utterances
    drawn = sorted(clips, key=lambda clip: lot_of(f"hours:{clip.id}", seed))
    totals = accumulate(clip.duration for clip in drawn)
    ids = {clip.id for clip, total in zip(drawn, totals, strict=True) if total <= 3600 * max_hours}
    if not ids:
        raise EartuneError(f"data.max_hours={max_hours} leaves no clip to train on. Raise it.")
    note = f"data.max_hours={max_hours} keeps {len(ids):,} of the {len(clips):,} training clips."
    train = replace(corpus.train, utterances=[clip for clip in clips if clip.id in ids])
    return replace(corpus, train=train, notes=[*corpus.notes, note])
