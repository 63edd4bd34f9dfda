"""Rates over a whole set, with seeded bootstrap intervals, and what to say beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from eartune.errors import EartuneError
from eartune.scoring.edits import ScoredClip, error_rate, unnormalized_wer
from eartune.scoring.normalizers import Normalizer, make_normalizer
from eartune.scoring.writing import has_case_or_punctuation, main_language

BOOTSTRAP_RESAMPLES = 2_000
BOOTSTRAP_SEED = 0
INTERVAL_QUANTILES = (0.025, 0.975)
MIN_SPEAKERS_TO_RESAMPLE = 10  # fewer give an interval that is too narrow: of no width for one
MIN_CLIPS_FOR_SIGNIFICANCE = 6  # five clips all improve by chance more often than 1 time in 40

MIN_SHARE_OF_ERRORS = 0.1  # that numbers must cause, for advice on them
MAX_CLIPS_RESCORED = 2_000


@dataclass(frozen=True)
class Score:
    wer: float
    cer: float
    wer_interval: tuple[float, float]
    words: int
    substitutions: int
    deletions: int
    insertions: int
    utterances: int
    normalizer: str
    clips_with_errors: int = 0

    def to_json(self) -> dict[str, Any]:
        """References with no words give no rates, but what was heard where nothing was said."""
        figures = asdict(self) | {"wer_interval": list(self.wer_interval)}
        clips = figures.pop("clips_with_errors")
        if self.words:
            return figures
        heard = {"words_heard": self.insertions, "clips_with_words": clips}
        return figures | dict.fromkeys(("wer", "cer", "wer_interval")) | heard


@dataclass(frozen=True)
class Difference:
    delta: float  # after minus before: below zero is better
    interval: tuple[float, float]
    significant: bool
    # A clip on which decoding loops can have more errors than all the rest together.
    loops_before: int = 0
    loops_after: int = 0
    without_loops: "Difference | None" = None  # on the other clips, if any looped

    def to_json(self) -> dict[str, Any]:
        others = self.without_loops and self.without_loops.to_json()
        return asdict(self) | {"interval": list(self.interval), "without_loops": others}


def total_score(clips: Sequence[ScoredClip], normalizer_name: str) -> Score:
    errors, words = rate_counts(clips, "wer")
    character_errors, characters = rate_counts(clips, "cer")
    return Score(
        wer=error_rate(sum(errors), sum(words)),
        cer=error_rate(sum(character_errors), sum(characters)),
        wer_interval=rate_interval(clips, "wer"),
        words=sum(words),
        substitutions=sum(clip.substitutions for clip in clips),
        deletions=sum(clip.deletions for clip in clips),
        insertions=sum(clip.insertions for clip in clips),
        utterances=len(clips),
        normalizer=normalizer_name,
        clips_with_errors=sum(map(bool, errors)),
    )


def figures_of(clips: Sequence[ScoredClip], normalizer: Normalizer) -> dict[str, Any]:
    """A score as a run and `evaluate` store it: with the loops, and the WER of styled texts."""
    figures = total_score(clips, normalizer.name).to_json()
    figures["runaways"] = sum(clip.runaway for clip in clips)
    if has_case_or_punctuation(normalizer.spoken_part(clip.reference) for clip in clips):
        figures["unnormalized_wer"] = unnormalized_wer(clips, normalizer)
    return figures


def paired_difference(
    before: Sequence[ScoredClip], after: Sequence[ScoredClip], rate: Literal["wer", "cer"] = "wer"
) -> Difference:
    """Compare two systems on the same clips, which are matched by id."""
    before = sorted(before, key=lambda clip: clip.id)
    after = sorted(after, key=lambda clip: clip.id)
    if [(old.id, old.words) for old in before] != [(new.id, new.words) for new in after]:
        raise EartuneError(
            "A paired comparison needs the same clips, references and normaliser on both sides, "
            f"and these differ ({len(before)} clips and {len(after)})."
        )
    pairs = list(zip(before, after, strict=True))
    steady = [(old, new) for old, new in pairs if not (old.runaway or new.runaway)]
    has_others = len(steady) < len(before) and any(old.words for old, _ in steady)
    return replace(
        _difference(pairs, rate),
        loops_before=sum(clip.runaway for clip in before),
        loops_after=sum(clip.runaway for clip in after),
        without_loops=_difference(steady, rate) if has_others else None,
    )


def describe_loops(change: Mapping[str, Any], rate: str) -> str | None:
    """What to say beside a change, which is a `Difference` as JSON, if any clip looped."""
    before, after, others = change["loops_before"], change["loops_after"], change["without_loops"]
    if not (before or after):
        return None
    loops = f"Decoding looped on {before} clip{'s' * (before != 1)} before and {after} after"
    if not others:
        return f"{loops}, which leaves no other to compare."
    low, high = (100 * bound for bound in others["interval"])
    return (
        f"{loops}. Without those, the change is {100 * others['delta']:+.1f} points of "
        f"{rate.upper()} ({low:+.1f} to {high:+.1f})."
    )


def describe_words_heard(score: Mapping[str, Any]) -> str:
    """What stands in place of the rates of a `Score`, as JSON, whose references have no words."""
    return (
        f"The references have no words, so there is no error rate. Words heard: "
        f"{score['words_heard']:,}, in {score['clips_with_words']:,} of "
        f"{score['utterances']:,} clips."
    )


def _difference(pairs: Sequence[tuple[ScoredClip, ScoredClip]], rate: str) -> Difference:
    old_errors, lengths = rate_counts([old for old, _ in pairs], rate)
    new_errors, _ = rate_counts([new for _, new in pairs], rate)
    changes = [new - old for old, new in zip(old_errors, new_errors, strict=True)]
    low, high = _interval(changes, lengths, [old.speaker for old, _ in pairs])
    return Difference(
        delta=error_rate(sum(changes), sum(lengths)),
        interval=(low, high),
        significant=len(pairs) >= MIN_CLIPS_FOR_SIGNIFICANCE and not low <= 0 <= high,
    )


def rate_interval(clips: Sequence[ScoredClip], rate: Literal["wer", "cer"]) -> tuple[float, float]:
    return _interval(*rate_counts(clips, rate), [clip.speaker for clip in clips])


def rate_counts(clips: Sequence[ScoredClip], rate: str) -> tuple[list[int], list[int]]:
    """Return each clip's errors, and each clip's length."""
    if rate == "wer":
        return [clip.word_errors for clip in clips], [clip.words for clip in clips]
    return [clip.character_errors for clip in clips], [clip.characters for clip in clips]


def _interval(
    errors: Sequence[int], lengths: Sequence[int], speakers: Sequence[str | None]
) -> tuple[float, float]:
    if not errors:
        return 0.0, 0.0
    # Drawing how often each distinct (errors, length) occurs is the same as drawing units, but
    # its cost does not grow with the set, and it cannot depend on the clips' order.
    unit_of_clip = resampling_units(speakers)
    units = np.zeros((max(unit_of_clip) + 1, 2), dtype=int)
    np.add.at(units, unit_of_clip, np.array([errors, lengths]).T)
    kinds, counts = np.unique(units, axis=0, return_counts=True)
    shares = counts / len(units)
    generator = np.random.default_rng(BOOTSTRAP_SEED)
    rates = [
        error_rate(*(generator.multinomial(len(units), shares) @ kinds))
        for _ in range(BOOTSTRAP_RESAMPLES)
    ]
    low, high = np.quantile(rates, INTERVAL_QUANTILES)
    return float(low), float(high)


def resampling_units(speakers: Sequence[str | None]) -> list[int]:
    """Number what each clip is drawn with: its speaker's other clips, where speakers are many."""
    if len(set(speakers) - {None}) < MIN_SPEAKERS_TO_RESAMPLE:
        return list(range(len(speakers)))
    numbers: dict[str | int, int] = {}
    units = (index if speaker is None else speaker for index, speaker in enumerate(speakers))
    return [numbers.setdefault(unit, len(numbers)) for unit in units]


def spelling_advice(clips: Sequence[ScoredClip], normalizer: Normalizer) -> str | None:
    """A sentence that names the `english` normaliser, if that would remove much of the error.

    Whether 42 for forty-two is an error depends on what the text is for, so no default decides it.
    """
    wrong = [clip for clip in clips if clip.word_errors]
    wrong = wrong[:: len(wrong) // MAX_CLIPS_RESCORED + 1]
    if normalizer.name != "default" or not wrong:
        return None
    english = make_normalizer("english", normalizer.drop_tags)
    spared = sum(
        clip.word_errors - clip.recounted(english).word_errors
        for clip in wrong
        if main_language(clip.language) in ("en", "und", "")
        and _has_digits(clip.reference) != _has_digits(clip.hypothesis)
    )
    if (share := spared / sum(clip.word_errors for clip in wrong)) < MIN_SHARE_OF_ERRORS:
        return None
    return (
        f"{share:.0%} of the word errors are only numbers in digits against numbers in words. "
        "scoring.normalizer=english (--normalizer english) doesn't count those."
    )


def _has_digits(text: str) -> bool:
    return any(map(str.isdecimal, text))
