"""From corpora as they are listed to the splits that a run uses, with held-out speech held out."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from eartune.console import printable
from eartune.corpora.checks.audio import undecodable
from eartune.corpora.records import Corpus, Problem, Split, Utterance
from eartune.corpora.sampling import choose_held_out
from eartune.corpora.shared_audio import AudioIndex
from eartune.errors import EartuneError

PROBLEMS_IN_A_REFUSAL = 5


@dataclass(frozen=True)
class ListedCorpus:
    """A corpus as its files list it, and what its settings ask of its splits."""

    corpus: Corpus
    hold_out_seed: int | None = None  # None holds out nothing
    excluded: Mapping[str, Collection[str]] = field(default_factory=dict)  # ids, by split
    skip_unusable: bool = False


class Past:
    """What was done before this start, which its splits must respect. By default, nothing."""

    def was_trained_on(self, clip: Utterance) -> bool:
        """Whether the model that the run starts from has trained on the clip."""
        return False

    def held_out(self, clips: Sequence[Utterance], chosen: set[str]) -> set[str]:
        """The ids that an earlier start held out of these clips, if it did; else `chosen`."""
        return chosen


def settle_splits(
    listed: Sequence[ListedCorpus], past: Past | None = None, trust_splits: bool = False
) -> list[Corpus]:
    """The splits of a run's corpora, the first of which is the one whose test split is scored.

    With `trust_splits`, nothing is dropped for sharing audio, and nothing refused as unusable.
    """
    past = past or Past()
    corpora = [each.corpus for each in listed]
    if not trust_splits:
        corpora = keep_apart(corpora)  # first, so that no copy of a test clip is held out

    settled: list[Corpus] = []
    for each, corpus in zip(listed, corpora, strict=True):
        holds_out = corpus.val is None and each.hold_out_seed is not None
        excluded = dict(each.excluded)
        clips = corpus.train.utterances if corpus.train else ()
        if holds_out and not all(clip.model_labelled for clip in clips):
            corpus = _with_held_out(corpus, each, past)
            excluded["val"] = excluded.get("train", ())
        corpus = without_excluded(corpus, excluded)  # after that, so that it moves no other clip
        for role in () if trust_splits else ("val",) if settled else ("val", "test"):
            # What is held out was listed for training, which skips its unusable clips unasked.
            skips = each.skip_unusable or (holds_out and role == "val")
            if split := getattr(corpus, role):
                split, count = scorable(split, skips, past.was_trained_on)
                corpus = _leaving_out(corpus, role, split, count, "skip_unusable")
        settled.append(corpus)

    gained_val = any(new.val and not old.val for old, new in zip(corpora, settled, strict=True))
    if gained_val and not trust_splits:
        settled = keep_apart(settled)
    train, left = listed[0].corpus.train, settled[0].train
    if train and not (left and left.utterances):
        raise EartuneError(
            f"No clip is left to train on: all {len(train.utterances):,} are validation or test "
            "clips, or share audio with one. Give other clips; or, to overfit on purpose, set "
            "data.trust_splits=true."
        )
    return [replace(c, train=c.train if c.train and c.train.utterances else None) for c in settled]


def keep_apart(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Drop from training what shares audio with any validation or test clip, and from validation
    what shares audio with the first corpus's test clips.
    """
    held_out = [split for corpus in corpora for split in (corpus.val, corpus.test) if split]
    if not held_out:
        return list(corpora)
    index = AudioIndex(clip for split in held_out for clip in split.utterances)
    main_test = corpora[0].test
    tested = AudioIndex(main_test.utterances if main_test else ())

    result: list[Corpus] = []
    for corpus in corpora:
        train, dropped = _without_twins(corpus.train, index)
        val, dropped_from_val = _without_twins(corpus.val, tested)
        test, notes = corpus.test, list(corpus.notes)
        if dropped:
            notes.append(describe_overlap(dropped))
        if val and corpus.val and dropped_from_val and not val.utterances:
            if result:
                raise EartuneError(
                    f"{corpus.val.utterances[0].where} and all the other validation clips of that "
                    "corpus are test clips of the main one. Give it others, or validate=false."
                )
            val, (test, _) = corpus.val, _without_twins(test, AudioIndex(corpus.val.utterances))
            test = test if test and test.utterances else None
            notes.append("The validation clips are test clips too, so they only validate.")
        elif dropped_from_val:
            notes.append(f"{dropped_from_val:,} val clips share audio with test clips: dropped.")
        overlapping = corpus.overlapping + dropped
        result.append(Corpus(train, val, test, notes, corpus.excluded, overlapping))
    return result


def describe_overlap(clips: int) -> str:
    return (
        f"Training clips that share audio with validation or test clips, and are not trained on: "
        f"{clips:,}."
    )


def scorable(
    split: Split, skip_unusable: bool, was_trained_on: Callable[[Utterance], bool] | None = None
) -> tuple[Split, int]:
    """The split if all of it can be scored fairly, and 0. Otherwise a refusal; or, with
    `skip_unusable`, the part that can, and how many entries were left out.
    """
    faults = {c.id: split.unusable[c.id] for c in split.utterances if c.id in split.unusable}
    sound = [clip for clip in split.utterances if clip.id not in faults]
    found = undecodable(sound)
    new = {}
    for clip in sound:
        if was_trained_on and was_trained_on(clip):
            found[clip.id] = "the model that this run starts from has trained on it"
        if clip.id in found:
            new[clip.id] = Problem(printable(clip.where), printable(found[clip.id]), usable=False)
    kept = [clip for clip in sound if clip.id not in new]
    problems = [*split.lost_rows, *faults.values(), *new.values()]
    if problems and not (skip_unusable and kept):
        advice = ", or leave them out with data.skip_unusable=true (--skip-unusable)" * bool(kept)
        raise EartuneError(
            f"{len(problems):,} of the {len(kept) + len(problems):,} {split.name} clips can't be "
            f"scored:{list_problems(problems)}\nMend or replace them{advice}."
        )
    return replace(split, utterances=kept, problems=[*split.problems, *new.values()]), len(problems)


def list_problems(problems: Sequence[Problem]) -> str:
    """The first few, each on an indented line of its own."""
    return "".join(f"\n  {p.where}: {p.problem}" for p in problems[:PROBLEMS_IN_A_REFUSAL])


def _without_twins(split: Split | None, index: AudioIndex) -> tuple[Split | None, int]:
    if split is None:
        return None, 0
    kept, problems = [], []
    for clip in split.utterances:
        if twin := index.twin_of(clip):
            finding = f"it shares audio with a held-out clip, at {twin.where}"
            problems.append(Problem(printable(clip.where), printable(finding), usable=False))
        else:
            kept.append(clip)
    return replace(split, utterances=kept, problems=[*split.problems, *problems]), len(problems)


def _with_held_out(corpus: Corpus, listed: ListedCorpus, past: Past) -> Corpus:
    train, seed = corpus.train, listed.hold_out_seed
    assert train
    assert seed is not None
    ids, how = choose_held_out(train.utterances, seed, past.was_trained_on)
    excluded = set(listed.excluded.get("train", ()))
    remaining = [clip for clip in train.utterances if clip.id not in excluded]
    if (earlier := past.held_out(remaining, ids - excluded)) != ids - excluded:
        ids, how = earlier, "those that were held out when the run began"
    note = (
        f"There is no validation split, so {len(ids)} of the {len(train.utterances)} training "
        f"clips are held out ({how}; seed {seed}). Set data.val to choose your own."
    )
    held = [clip for clip in train.utterances if clip.id in ids]
    return replace(
        corpus,
        train=replace(train, utterances=[c for c in train.utterances if c.id not in ids]),
        val=Split("val", held, [], train.layout, train.reading),
        notes=[*corpus.notes, note],
    )


def without_excluded(corpus: Corpus, ids: Mapping[str, Collection[str]]) -> Corpus:
    for role in ("train", "val", "test"):
        if (split := getattr(corpus, role)) and ids.get(role):
            kept = [clip for clip in split.utterances if clip.id not in ids[role]]
            if split.utterances and not kept:
                raise EartuneError(f"data.exclude leaves no clip of the {role} split.")
            count = len(split.utterances) - len(kept)
            corpus = _leaving_out(corpus, role, replace(split, utterances=kept), count, "exclude")
    return corpus


def _leaving_out(corpus: Corpus, role: str, rest: Split, count: int, setting: str) -> Corpus:
    if not count:
        return corpus
    return replace(
        corpus,
        **{role: rest},  # type: ignore[arg-type]
        notes=[*corpus.notes, f"data.{setting} leaves out {count:,} of the {role} clips."],
        excluded=dict(Counter(corpus.excluded) + Counter({role: count})),
    )
