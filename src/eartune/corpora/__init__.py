"""Find a corpus's splits, read them in whatever layout they have, and check them."""

from eartune.console import printable
from eartune.corpora.clips import load_clip
from eartune.corpora.preparation import (
    audio_fingerprint,
    check_corpus,
    fingerprint,
    prepare_corpus,
    prepare_evaluation,
)
from eartune.corpora.records import Corpus, ModelLimits, Problem, ReadOptions, Split, Utterance
from eartune.corpora.sampling import spread_evenly

__all__ = [
    "Corpus",
    "ModelLimits",
    "Problem",
    "ReadOptions",
    "Split",
    "Utterance",
    "audio_fingerprint",
    "check_corpus",
    "fingerprint",
    "load_clip",
    "prepare_corpus",
    "prepare_evaluation",
    "printable",
    "spread_evenly",
]
