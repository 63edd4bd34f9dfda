"""Where saved predictions are wrong: by any column, on a list of terms, and against each other."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from eartune.corpora.columns import column_key
from eartune.errors import EartuneError
from eartune.report.confusions import Confusions, find_confusions
from eartune.report.predictions import Predictions, duration_bins
from eartune.scoring import (
    Difference,
    Normalizer,
    Score,
    ScoredClip,
    total_score,
)
from eartune.scoring.estimates import Estimate, estimate, paired_change
from eartune.scoring.normalizers import choose_normalizer
from eartune.scoring.spellings import language_by_letters
from eartune.scoring.terms import TermCounts, count_terms, total_of
from eartune.scoring.writing import error_rate_for

MAX_GROUPS_UNASKED = 12
MAX_GROUPS = 200
NO_VALUE = "(none)"


@dataclass(frozen=True)
class Group:
    """Some clips, with each system's score on them and its difference from the first system."""

    scores: Sequence[Score]
    estimates: Sequence[Estimate]  # of the analysis's metric
    differences: Sequence[Difference]  # one for each system after the first

    def to_json(self) -> dict[str, Any]:
        return {
            "scores": [score.to_json() for score in self.scores],
            "estimates": [asdict(e) if self.scores[0].words else None for e in self.estimates],
            "differences": [
                d.to_json() if self.scores[0].words else None for d in self.differences
            ],
        }


@dataclass(frozen=True)
class Analysis:
    """Each list in it has an entry for each of `systems`, in that order. Rates are fractions."""

    systems: Sequence[str]
    rate: str  # the metric that the estimates and the differences are in
    overall: Group
    by: Mapping[str, Mapping[str, Group]]  # by a column, and then by its value
    terms: Sequence[Mapping[str, TermCounts]]
    clips: Sequence[Sequence[ScoredClip]] = field(repr=False)
    normalizer: Normalizer = field(repr=False, compare=False)

    @cached_property
    def confusions(self) -> Confusions:
        return find_confusions(self.clips, self.normalizer)

    def to_json(self) -> dict[str, Any]:
        return {
            "systems": list(self.systems),
            "rate": self.rate,
            **self.overall.to_json(),
            "by": {
                column: {value: group.to_json() for value, group in groups.items()}
                for column, groups in self.by.items()
            },
            "confusions": self.confusions.to_json(),
            "terms": [
                total_of(list(counts.values())).to_json()
                | {"each": {term: count.to_json() for term, count in counts.items()}}
                for counts in self.terms
            ],
        }


def analyze_predictions(
    systems: Sequence[Predictions],
    by: Sequence[str] = (),
    terms: Sequence[str] = (),
    normalizer: str | Callable[[str], str] | None = None,
    metric: str | None = None,
) -> Analysis:
    """What `eartune.analyze` does, which explains the arguments."""
    _check_same_clips(systems)
    names = {system.normalizer for system in systems}
    known = names - {None}
    drop_tags = any(system.drop_tags for system in systems)
    normalize = choose_normalizer(known.pop() if len(known) == 1 else None, drop_tags, normalizer)
    # Saved counts are used only where they are known to have been made alike.
    lengths = {sum(clip.words for clip in system.clips) for system in systems}
    if normalizer or (len(systems) > 1 and (None in names or len(names) > 1 or len(lengths) > 1)):
        systems = [_rescored(system, normalize) for system in systems]
    name = systems[0].normalizer or "as saved"
    first = systems[0].clips
    rate = metric or error_rate_for(clip.reference for clip in first)
    by_id = [{clip.id: clip for clip in system.clips} for system in systems]

    def group_of(ids: Sequence[str]) -> Group:
        clips = [[own[key] for key in ids] for own in by_id]
        return Group(
            [total_score(own, name) for own in clips],
            [estimate([own], rate) for own in clips],
            [paired_change([clips[0]], [other], rate) for other in clips[1:]],
        )

    return Analysis(
        systems=[system.name for system in systems],
        rate=rate,
        overall=group_of([clip.id for clip in first]),
        by={
            column: {value: group_of(ids) for value, ids in groups.items()}
            for column, groups in _groups(systems, by).items()
        },
        terms=[count_terms(system.clips, terms, normalize) for system in systems if terms],
        clips=[system.clips for system in systems],
        normalizer=normalize,
    )


def _check_same_clips(systems: Sequence[Predictions]) -> None:
    first, *others = ({(clip.id, clip.reference) for clip in system.clips} for system in systems)
    for system, clips in zip(systems[1:], others, strict=True):
        if clips != first:
            raise EartuneError(
                f"{systems[0].name} and {system.name} differ in their clips or references, such as "
                f"{min(clips ^ first)[0]!r}, so they can't be paired. Write predictions for both "
                "on one corpus with `eartune evaluate --predictions`."
            )


def _rescored(system: Predictions, normalizer: Normalizer) -> Predictions:
    unstated = language_by_letters([clip.reference for clip in system.clips])

    def rescored(clip: ScoredClip) -> ScoredClip:
        language = clip.language or system.columns[clip.id].get("language", unstated)
        return replace(clip, language=language).recounted(normalizer)

    return replace(system, clips=list(map(rescored, system.clips)), normalizer=normalizer.name)


def _groups(
    systems: Sequence[Predictions], asked: Sequence[str]
) -> dict[str, dict[str, list[str]]]:
    """The clips' ids by column and value. Unasked: by each column that has a few values."""
    columns_of: dict[str, dict[str, str]] = defaultdict(dict)
    for system in systems:  # a run of an earlier release has none, but the other may
        for key, columns in system.columns.items():
            columns_of[key].update(columns)
    groups: dict[str, dict[str, list[str]]] = {}
    for column in dict.fromkeys(name for columns in columns_of.values() for name in columns):
        ids = defaultdict(list)
        for key, columns in columns_of.items():
            ids[columns.get(column, NO_VALUE)].append(key)
        order = duration_bins() if column == "duration" else sorted(ids, key=_natural_order)
        groups[column] = {value: ids[value] for value in order if value in ids}
    if not asked:
        most = min(MAX_GROUPS_UNASKED, len(columns_of) // 2)
        few = [
            name for name, values in groups.items() if 1 < len(values) <= most and name != "speaker"
        ]
        return {name: groups[name] for name in groups if name in (*few, "duration", "fold")}
    named = {column_key(name): name for name in groups}
    for column in asked:
        if column_key(column) not in named:
            raise EartuneError(
                f"--by {column}: the predictions have no such column, only {', '.join(groups)}. If "
                "the manifest has it, write them again with `eartune evaluate --predictions`."
            )
        if (count := len(groups[named[column_key(column)]])) > MAX_GROUPS:
            raise EartuneError(
                f"--by {column} has {count:,} values, over the limit of {MAX_GROUPS}. Add a column "
                "with fewer to the manifest."
            )
    return {name: groups[name] for name in (named[column_key(column)] for column in asked)}


def _natural_order(value: str) -> tuple[bool, int, str]:
    """Whole numbers by their size, and clips with no value last."""
    return value == NO_VALUE, len(value) if value.isdecimal() else 0, value
