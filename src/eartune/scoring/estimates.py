"""A setting's figure and its paired change, each with its interval, over one seed or several."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, cast

import numpy as np

from eartune.errors import EartuneError
from eartune.scoring.edits import ScoredClip, error_rate
from eartune.scoring.metrics import ERROR_RATES, Direction, chrf_counts, chrf_of_counts
from eartune.scoring.normalizers import remove_tags
from eartune.scoring.totals import (
    BOOTSTRAP_RESAMPLES,
    BOOTSTRAP_SEED,
    INTERVAL_QUANTILES,
    MIN_CLIPS_FOR_SIGNIFICANCE,
    Difference,
    paired_difference,
    rate_counts,
    rate_interval,
    resampling_units,
)

# Those that can be worked out from saved transcripts. A user's own would run code a folder names.
METRICS: dict[str, Direction] = {"wer": "min", "cer": "min", "chrf": "max"}
# Student's t for a 95% interval, at 1 to 10 degrees of freedom. The last serves for more.
T_QUANTILES = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)
COUNTS = ("words", "substitutions", "deletions", "insertions", "characters", "character_errors")

Seeds = Sequence[Sequence[ScoredClip]]  # each seed's predictions of the same clips, in one order
Rate = Literal["wer", "cer"]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float]


def check_metric(metric: str | None) -> None:
    if metric is not None and metric not in METRICS:
        raise EartuneError(f"--metric {metric} is not one of {', '.join(METRICS)}.")


def value_of(clips: Sequence[ScoredClip], metric: str) -> float:
    if metric in ERROR_RATES:
        return error_rate(*map(sum, rate_counts(clips, metric)))
    return chrf_of_counts(_chrf_counts(clips).sum(axis=0))


def estimate(seeds: Seeds, metric: str) -> Estimate:
    """The mean over the seeds, with the interval that comes from the choice of clips."""
    value = fmean(value_of(clips, metric) for clips in seeds)
    if metric in ERROR_RATES:
        return Estimate(value, rate_interval(_pooled(seeds), cast(Rate, metric)))
    return Estimate(value, _quantiles(_resampled_chrf(seeds)))


def paired_change(before: Seeds, after: Seeds, metric: str, margin: float = 0.0) -> Difference:
    """The change in the mean over seeds. Its interval is the clips', widened by a `margin`.

    The two add as variances do.
    """
    if metric in ERROR_RATES:
        pair = _pooled(before, times=len(after)), _pooled(after, times=len(before))
        change = paired_difference(*pair, cast(Rate, metric))
    else:
        old, new = (fmean(value_of(clips, metric) for clips in side) for side in (before, after))
        low, high = _quantiles(_resampled_chrf(after) - _resampled_chrf(before))
        is_enough = len(before[0]) >= MIN_CLIPS_FOR_SIGNIFICANCE
        change = Difference(new - old, (low, high), is_enough and not low <= 0 <= high)
    if not margin:
        return change
    below, above = (math.hypot(bound - change.delta, margin) for bound in change.interval)
    low, high = change.delta - below, change.delta + above
    significant = change.significant and not low <= 0 <= high
    return replace(change, interval=(low, high), significant=significant)


def seed_margin(*settings: Sequence[float]) -> float:
    """A t-test's 95% margin for one mean, or for the gap between two. It is 0 without seeds."""
    degrees = sum(len(seeds) - 1 for seeds in settings)
    if not degrees:
        return 0.0
    squares = sum((seed - fmean(seeds)) ** 2 for seeds in settings for seed in seeds)
    variance = squares / degrees * sum(1 / len(seeds) for seeds in settings)
    return T_QUANTILES[min(degrees, len(T_QUANTILES)) - 1] * math.sqrt(variance)


def _pooled(seeds: Seeds, times: int = 1) -> list[ScoredClip]:
    """Each clip's counts summed over seeds. `times` brings two settings to as many words."""
    pooled = []
    for clips in zip(*seeds, strict=True):
        sums: dict[str, Any] = {c: times * sum(getattr(clip, c) for clip in clips) for c in COUNTS}
        pooled.append(replace(clips[0], **sums, runaway=any(clip.runaway for clip in clips)))
    return pooled


def _resampled_chrf(seeds: Seeds) -> Any:
    """Its mean over the seeds in each resample. The same clips always get the same draws."""
    units = np.array(resampling_units([clip.speaker for clip in seeds[0]]))
    count = units.max() + 1
    draws = np.random.default_rng(BOOTSTRAP_SEED).multinomial(
        count, np.full(count, 1 / count), BOOTSTRAP_RESAMPLES
    )
    scores = []
    for clips in seeds:
        counts = _chrf_counts(clips)
        by_unit = np.zeros((count, counts.shape[1]))
        np.add.at(by_unit, units, counts)
        scores.append(list(map(chrf_of_counts, draws @ by_unit)))
    return np.mean(scores, axis=0)


def _chrf_counts(clips: Sequence[ScoredClip]) -> Any:
    references = [remove_tags(clip.reference) for clip in clips]
    return np.array(chrf_counts(references, [remove_tags(clip.hypothesis) for clip in clips]))


def _quantiles(resampled: Any) -> tuple[float, float]:
    low, high = np.quantile(resampled, INTERVAL_QUANTILES)
    return float(low), float(high)
