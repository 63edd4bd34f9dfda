"""A split of one corpus, with what turns its transcripts into training labels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.batching.conditions import Condition
from eartune.corpora import Utterance
from eartune.recognizers.protocol import Label, Waveform
from eartune.scoring import remove_tags
from eartune.scoring.writing import lower_case, sentence_case

MAX_GAP_SECONDS = 1.0  # a longer gap between segments may hold speech that has no transcript


@dataclass(frozen=True)
class ClipSet:
    name: str
    utterances: Sequence[Utterance]
    # From each language that the clips state (None: they state none) to the model's code for it.
    languages: Mapping[str | None, str]
    sentence_case: bool = False
    drop_tags: bool = True
    full_window: bool = False  # even in validation
    lower_case: bool = False
    written_in: str | None = None  # the language of the texts, if they are translations
    is_scored: bool = False  # if so, audio that can't be read is an error, not a clip to skip
    restyled: Mapping[str, str] = field(default_factory=dict)  # labels, by their clips' ids
    condition: Condition | None = None  # that every clip is scored under

    def __len__(self) -> int:
        return len(self.utterances)

    @cached_property
    def durations_seconds(self) -> NDArray[np.float64]:
        return np.fromiter((u.duration for u in self.utterances), np.float64, len(self))

    @cached_property
    def following(self) -> dict[int, tuple[int, float]]:
        """Map each segment that another follows closely to that one's index and the gap."""
        by_recording = defaultdict(list)
        for index, clip in enumerate(self.utterances):
            if clip.is_segment:
                by_recording[clip.audio, clip.channel, clip.language].append((clip.start, index))
        following = {}
        for segments in by_recording.values():
            for (start, index), (next_start, next_index) in pairwise(sorted(segments)):
                gap_seconds = round(next_start - start - self.utterances[index].duration, 3)
                if 0 <= gap_seconds <= MAX_GAP_SECONDS:
                    following[index] = next_index, gap_seconds
        return following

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


@dataclass(frozen=True)
class Clip:
    utterance: Utterance  # of a joined example, the first
    waveform: Waveform  # empty if the audio could not be read
    label: Label
    language: str

    @property
    def seconds(self) -> float:
        return len(self.waveform) / SAMPLE_RATE_HZ
