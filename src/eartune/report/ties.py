"""Whether validation can tell two settings apart, given the noise of clips and of seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from eartune.scoring import ScoredClip, paired_difference
from eartune.scoring.metrics import ERROR_RATES
from eartune.scoring.totals import MIN_CLIPS_FOR_SIGNIFICANCE

# Student's t for a 95% interval, at 1 to 10 degrees of freedom. The last serves for more.
T_QUANTILES = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)
COUNTS = ("words", "substitutions", "deletions", "insertions", "characters", "character_errors")


@dataclass(frozen=True)
class Validation:
    """One run's best validation."""

    objective: float  # the monitored figure, signed so that lower is better
    clips: Sequence[ScoredClip]  # in order of their ids


def is_tied(best: Sequence[Validation], other: Sequence[Validation], monitor: str) -> bool:
    """Whether a setting is within the 95% margin of the best one. Each has a validation per seed.

    The margin for the choice of clips and that for the choice of seeds add as variances do.
    """
    gap = abs(fmean(v.objective for v in other) - fmean(v.objective for v in best))
    clip_margin = 0.0
    if monitor in ERROR_RATES:  # resampling the user's metric would run code that a folder names
        if len(best[0].clips) < MIN_CLIPS_FOR_SIGNIFICANCE:
            return True
        pair = pooled_clips(best, times=len(other)), pooled_clips(other, times=len(best))
        difference = paired_difference(*pair, "cer" if monitor == "cer" else "wer")
        if not difference.significant:
            return True
        clip_margin = max(gap - min(map(abs, difference.interval)), 0)
    return gap <= math.hypot(clip_margin, _seed_margin(best, other))


def pooled_clips(seeds: Sequence[Validation], times: int = 1) -> list[ScoredClip]:
    """Each clip's counts summed over seeds. `times` brings two settings to as many words."""
    pooled = []
    for clips in zip(*(seed.clips for seed in seeds), strict=True):
        sums: dict[str, Any] = {c: times * sum(getattr(clip, c) for clip in clips) for c in COUNTS}
        pooled.append(replace(clips[0], **sums))
    return pooled


def _seed_margin(*settings: Sequence[Validation]) -> float:
    """As in a t-test with pooled variance. It is 0 where no setting has a second seed."""
    degrees = sum(len(seeds) - 1 for seeds in settings)
    if not degrees:
        return 0.0
    squares = sum(
        (seed.objective - fmean(s.objective for s in seeds)) ** 2
        for seeds in settings
        for seed in seeds
    )
    variance = squares / degrees * sum(1 / len(seeds) for seeds in settings)
    return T_QUANTILES[min(degrees, len(T_QUANTILES)) - 1] * math.sqrt(variance)
