"""What a paper says of a corpus's splits: their sizes, and what they share with training."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from eartune.corpora.records import Corpus, Utterance
from eartune.scoring import make_normalizer
from eartune.scoring.writing import split_words

_NORMALIZER = make_normalizer()


class Figures(NamedTuple):
    """Those that compare with the training split are None for it, and where there is none."""

    utterances: int
    seconds: float
    speakers: int
    top_speaker_share: float | None  # of the audio
    unseen_word_share: float | None = None  # of the running words, which training lacks
    shared_sentence_share: float | None = None  # of the clips, whose sentence training has too


def figures_by_split(corpus: Corpus) -> dict[str, Figures]:
    figures = {split.name: figures_of_clips(split.utterances) for split in corpus.splits}
    if corpus.train is None or len(figures) == 1:
        return figures
    sentences = set(filter(None, map(sentence_of, corpus.train.utterances)))
    words = {word for sentence in sentences for word in _words_of(sentence)}
    for split in corpus.splits[1:]:
        own = list(filter(None, map(sentence_of, split.utterances)))
        if running := [word for sentence in own for word in _words_of(sentence)]:
            figures[split.name] = figures[split.name]._replace(
                unseen_word_share=sum(word not in words for word in running) / len(running),
                shared_sentence_share=sum(sentence in sentences for sentence in own) / len(own),
            )
    return figures


def figures_of_clips(clips: Sequence[Utterance]) -> Figures:
    seconds: Counter[str | None] = Counter()
    for clip in clips:
        seconds[clip.speaker] += clip.duration  # type: ignore[assignment]
    total, _ = seconds.total(), seconds.pop(None, 0)
    top_share = max(seconds.values()) / total if seconds and total else None
    return Figures(len(clips), round(total, 3), len(seconds), top_share)


def sentence_of(clip: Utterance) -> str | None:
    """Its text as WER compares it. None if it has no words."""
    return _normalized(clip.text, clip.language) or None


@functools.lru_cache(maxsize=200_000)
def _normalized(text: str, language: str | None) -> str:
    return _NORMALIZER.suited_to(language, text)(text)


def _words_of(sentence: str) -> list[str]:
    return [word for part in split_words(sentence) if (word := part.strip())]
