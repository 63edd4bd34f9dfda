"""The splits of one corpus, as a run on it alone would use them."""

from typing import Any

from eartune.corpora import Corpus, ReadOptions
from eartune.corpora.preparation import DEFAULT_OPTIONS, PathLike, list_corpus
from eartune.corpora.splitting import ListedCorpus, settle_splits


def prepare_corpus(
    root: PathLike | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    hold_out_seed: int | None = 0,
    **arguments: Any,
) -> Corpus:
    """The other `arguments` are those of `list_corpus`."""
    corpus = list_corpus(root, options=options, **arguments)
    return settle_splits([ListedCorpus(corpus, hold_out_seed, {}, options.skip_unusable)])[0]
