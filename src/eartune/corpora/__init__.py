"""Find a corpus's splits, read them in whatever layout they have, and check them."""

from eartune.corpora.clips import audio_fingerprint, fingerprint, load_clip
from eartune.corpora.preparation import check_corpus, prepare_evaluation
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
    "prepare_evaluation",
    "spread_evenly",
]
