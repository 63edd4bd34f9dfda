"""Whether validation can tell two settings apart, given the noise of clips and of seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from eartune.scoring import ScoredClip
from eartune.scoring.estimates import METRICS, paired_change, seed_margin
from eartune.scoring.totals import MIN_CLIPS_FOR_SIGNIFICANCE


@dataclass(frozen=True)
class Validation:
    """One run's best validation."""

    objective: float  # the monitored figure, signed so that lower is better
    clips: Sequence[ScoredClip]  # in order of their ids


def is_tied(best: Sequence[Validation], other: Sequence[Validation], monitor: str) -> bool:
    """Whether a setting is within the 95% margin of the best one. Each has a validation a seed."""
    objectives = [[seed.objective for seed in setting] for setting in (best, other)]
    margin = seed_margin(*objectives)
    if monitor not in METRICS:
        return abs(fmean(objectives[1]) - fmean(objectives[0])) <= margin
    if min(len(seed.clips) for seed in (*best, *other)) < MIN_CLIPS_FOR_SIGNIFICANCE:
        return True
    before, after = ([seed.clips for seed in setting] for setting in (best, other))
    return not paired_change(before, after, monitor, margin).significant
