"""Error rates: normalise, count edits per clip, sum them, and say how sure the sum is."""

from eartune.scoring.edits import ScoredClip, score_clip
from eartune.scoring.normalizers import NORMALIZER_NAMES, Normalizer, make_normalizer, remove_tags
from eartune.scoring.totals import Difference, Score, figures_of, paired_difference, total_score
from eartune.scoring.writing import has_case_or_punctuation, lacks_spaces

__all__ = [
    "NORMALIZER_NAMES",
    "Difference",
    "Normalizer",
    "Score",
    "ScoredClip",
    "figures_of",
    "has_case_or_punctuation",
    "lacks_spaces",
    "make_normalizer",
    "paired_difference",
    "remove_tags",
    "score_clip",
    "total_score",
]
