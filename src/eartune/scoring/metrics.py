"""The user's own metrics, and which way any metric is better."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from eartune.errors import EartuneError
from eartune.scoring.edits import ScoredClip
from eartune.scoring.normalizers import Normalizer, are_all_capitals

Direction = Literal["min", "max"]
ERROR_RATES = ("wer", "cer")


@dataclass(frozen=True)
class Metric:
    """A figure for a whole set of transcripts.

    Args:
        name: What it is called in logs and summaries.
        function: Takes a list of references and a list of hypotheses, and returns a number.
        direction: `max` if higher is better, `min` if lower is.
        normalized: Whether the texts first go through the run's normaliser, as for WER.
    """

    name: str
    function: Callable[[list[str], list[str]], float]
    direction: Direction
    normalized: bool = True

    def __call__(self, clips: Sequence[ScoredClip], normalizer: Normalizer) -> float:
        if not self.normalized:
            normalizer = Normalizer("none", str, normalizer.drop_tags)
        pairs = [clip.normalized(normalizer) for clip in clips]
        value = self.function([said for said, _ in pairs], [heard for _, heard in pairs])
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise EartuneError(
                f"scoring.metrics.{self.name} returned {value!r:.60}. Make it return one finite "
                "number for any transcripts, empty ones too."
            )
        return number


def loss_sign(direction: str) -> int:
    """What to multiply a metric by for lower to be better."""
    return -1 if direction == "max" else 1


def format_metric(name: str, value: float, decimals: int = 1) -> str:
    """An error rate as a percentage, and anything else as a plain number."""
    is_rate = name.rpartition("/")[2].lower() in ERROR_RATES
    return f"{value:.{decimals}%}" if is_rate else f"{value:.4g}"


def in_points(name: str, value: float) -> float:
    """A change or a bound as it is written: an error rate's in percentage points."""
    return 100 * value if name in ERROR_RATES else value


def format_change(name: str, delta: float, interval: Sequence[float]) -> str:
    change, low, high = (in_points(name, value) for value in (delta, *interval))
    return f"{change:+.1f} ({low:+.1f} to {high:+.1f})"


def metric_title(name: str) -> str:
    return name.upper() if name in ERROR_RATES else {"chrf": "chrF"}.get(name, name)


def chrf(references: list[str], hypotheses: list[str]) -> float:
    """A translation's character n-gram F-score, from 0 to 100, at sacrebleu's defaults.

    Case is ignored if the references are all in capitals, which no model is taught to write.
    """
    counts = chrf_counts(references, hypotheses)
    return chrf_of_counts([sum(column) for column in zip(*counts, strict=True)])


def chrf_counts(references: list[str], hypotheses: list[str]) -> list[list[int]]:
    """Each pair's n-gram counts, whose sums over any of the pairs give those pairs' chrF."""
    metric = _sacrebleus_chrf(lowercase=are_all_capitals(references))
    return list(metric._extract_corpus_statistics(hypotheses, [references]))


def chrf_of_counts(sums: Sequence[float]) -> float:
    return float(_sacrebleus_chrf(lowercase=False)._compute_f_score(list(sums))) if len(sums) else 0


@functools.cache
def _sacrebleus_chrf(lowercase: bool) -> Any:
    from sacrebleu.metrics.chrf import CHRF  # slow to import, and few runs translate

    return CHRF(lowercase=lowercase)
