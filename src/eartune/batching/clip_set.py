"""A split of one corpus, with what turns its transcripts into training labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from eartune.batching.timing import following_segments
from eartune.corpora import Utterance
from eartune.scoring import remove_tags
from eartune.scoring.casing import lower_case, sentence_case


@dataclass(frozen=True)
class ClipSet:
    name: str
    utterances: Sequence[Utterance]
    # From each language that the clips state (None: they state none) to the model's code for it.
    languages: Mapping[str | None, str]
    sentence_case: bool = False
    drop_tags: bool = True
    stock_window: bool = False  # even in validation
    lower_case: bool = False
    written_in: str | None = None  # the language of the texts, if they are translations
    is_scored: bool = False  # if so, audio that can't be read is an error, not a clip to skip
    restyled: Mapping[str, str] = field(default_factory=dict)  # labels, by their clips' ids

    def __len__(self) -> int:
        return len(self.utterances)

    @cached_property
    def durations_seconds(self) -> NDArray[np.float64]:
        return np.fromiter((u.duration for u in self.utterances), np.float64, len(self))

    @cached_property
    def following(self) -> dict[int, tuple[int, float]]:
        return following_segments(self.utterances)

    def language(self, utterance: Utterance) -> str:
        return self.languages[utterance.language]

    def text_language(self, utterance: Utterance) -> str:
        return self.written_in or self.language(utterance)

    def label(self, utterance: Utterance) -> str:
        if utterance.id in self.restyled:
            return self.restyled[utterance.id]
        text = remove_tags(utterance.text) if self.drop_tags else utterance.text
        if self.sentence_case:
            return sentence_case(text, self.text_language(utterance))
        return lower_case(text, self.text_language(utterance)) if self.lower_case else text
