"""Dividing a corpus into training, validation and test clips that have nothing in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from eartune.corpora.columns import column_key
from eartune.corpora.pooling import Group, Link, linked_groups, pooled, recording_of, seconds_of
from eartune.corpora.records import Command, Corpus, Problem, Split, Utterance
from eartune.corpora.split_figures import sentence_of
from eartune.corpora.splitting import keep_apart
from eartune.errors import EartuneError

SEED = 0
SHARE_TOLERANCE = 0.25  # of its own share, by which a split may miss it to keep every clip
MAX_SHARE_LEFT_OUT = 0.5  # of the training audio; beyond it, the sentences are a repeated few

Parts = dict[str, list[Utterance]]  # by split


def divide(corpus: Corpus, by: str | None, shares: Mapping[str, float]) -> Corpus:
    """All its usable clips in three new splits, where `shares` of the audio go to val and test.

    Clips that had to be left out are the problems of the split that they would have been in.
    """
    clips = pooled(corpus)
    if command := next((clip for clip in clips if isinstance(clip.source, Command)), None):
        raise EartuneError(
            f"{command.where}: its audio is made by a command, which only a wav.scp can hold. "
            "Write the audio to files first."
        )
    by = by or ("speaker" if any(clip.speaker for clip in clips) else "recording")
    links = [_link_for(by, clips), recording_of]
    notes = [f"No {by} or copy of a recording is in two splits."]
    if len(corpus.splits) > 1:
        notes.insert(0, "The corpus's own splits were joined, and divided afresh.")

    parts = _balanced(linked_groups(clips, [*links, sentence_of], SEED), shares)
    total = seconds_of(clips)
    if not parts or any(
        abs(seconds_of(parts[name]) / total / share - 1) > SHARE_TOLERANCE
        for name, share in shares.items()
    ):
        parts = _balanced(groups := linked_groups(clips, links, SEED), shares)
        if not parts:
            other = "--by a column" if by == "recording" else "--by recording"
            folds = ", or train with sweep=folds" if len(groups) > 1 else ""
            raise EartuneError(
                f"Three splits need three groups of clips that share no recording, and by {by} "
                f"this corpus has {len(groups)}. Give {other}{folds}."
            )
    order = {clip.id: place for place, clip in enumerate(clips)}
    parts = {name: sorted(own, key=lambda clip: order[clip.id]) for name, own in parts.items()}
    splits = {name: Split(name, own, [], "jsonl") for name, own in parts.items()}
    apart = _with_sentences_apart(splits)
    train_seconds = seconds_of(apart["train"].utterances) / seconds_of(parts["train"])
    if train_seconds < 1 - MAX_SHARE_LEFT_OUT or not apart["val"].utterances:
        notes.append("The corpus repeats a few sentences, so the splits share them.")
    else:
        splits, left_out = apart, sum(len(split.problems) for split in apart.values())
        notes.append(f"Nor is any sentence{f': {left_out:,} clips are left out' * bool(left_out)}.")
    return keep_apart([Corpus(splits["train"], splits["val"], splits["test"], notes)])[0]


def _link_for(by: str, clips: Sequence[Utterance]) -> Link:
    if by == "recording":
        return recording_of

    def values(clip: Utterance) -> dict[str, str | None]:
        return {"speaker": clip.speaker, "language": clip.language, **dict(clip.columns)}

    names = {name: None for clip in clips for name, value in values(clip).items() if value}
    column = next((name for name in names if column_key(name) == column_key(by)), None)
    if column is None:
        raise EartuneError(
            f"--by {by}: no clip has such a value. Give one of {', '.join(['recording', *names])}."
        )
    if column != "speaker" and (
        lacking := next((c for c in clips if not values(c).get(column)), None)
    ):
        raise EartuneError(
            f"{lacking.where}: --by {by} finds no value here. Give each clip one, or read the "
            f"column as the speaker, with --column speaker={column}."
        )
    return lambda clip: values(clip).get(column)


def _balanced(groups: Sequence[Group], shares: Mapping[str, float]) -> Parts | None:
    """Give each held-out split the groups, in their order, that bring it nearer to its share."""
    seconds = list(map(seconds_of, groups))
    free = [i for i, group in enumerate(groups) if not any(clip.model_labelled for clip in group)]
    chosen: dict[str, set[int]] = {}
    for name, share in shares.items():
        if not free:
            return None
        wanted, held, chosen[name] = share * sum(seconds), 0.0, set()
        for index in free:
            if held + seconds[index] / 2 < wanted and held + seconds[index] < 1.2 * wanted:
                chosen[name].add(index)
                held += seconds[index]
        nearest = min(free, key=lambda index: abs(seconds[index] - wanted))
        if not held or abs(seconds[nearest] - wanted) < abs(held - wanted) / 2:
            chosen[name] = {nearest}
        free = [index for index in free if index not in chosen[name]]
    chosen["train"] = set(range(len(groups))).difference(*chosen.values())
    parts = {name: [clip for i in own for clip in groups[i]] for name, own in chosen.items()}
    return parts if parts["train"] else None


def _with_sentences_apart(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Leave a sentence only in the split that can least spare it: test, and then validation."""
    owners: dict[str | None, str] = {}
    apart = {}
    for name in ("test", "val", "train"):
        kept, problems = [], []
        for clip in splits[name].utterances:
            sentence = sentence_of(clip)
            if (owner := owners.setdefault(sentence, name)) == name or sentence is None:
                kept.append(clip)
            else:
                problems.append(Problem(clip.where, f"its sentence is in {owner}", usable=False))
        apart[name] = replace(splits[name], utterances=kept, problems=problems)
    return apart
