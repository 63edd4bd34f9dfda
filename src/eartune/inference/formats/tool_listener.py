"""What eartune's commands need from faster-whisper and whisper.cpp alike."""

import sys
from abc import abstractmethod
from collections.abc import Sequence

from eartune.corpora import ModelLimits
from eartune.errors import EartuneError
from eartune.recognizers.base import BaseListener
from eartune.recognizers.protocol import FeatureAugmentation, Segment, Transcript, Waveform
from eartune.recognizers.whisper.tokens import language_code

Request = tuple[Waveform, str]  # a clip and its language


class ToolListener(BaseListener[list[Request]]):
    """Whisper in another tool, which takes a clip from samples to text in one call."""

    limits = ModelLimits(30.0, sys.maxsize, len)
    passage_seconds = 300.0

    @property
    @abstractmethod
    def languages(self) -> Sequence[str]:
        """The codes of those that the model has."""

    @abstractmethod
    def decode(self, waveform: Waveform, language: str, *, plainly: bool) -> list[Segment]:
        """`plainly` is without timestamps or sampling, as the other models are scored."""

    @abstractmethod
    def guess_language(self, waveform: Waveform) -> str:
        """The likeliest of several."""

    def resolve_language(self, language: str) -> str:
        if (code := language_code(language)) not in self.languages:
            choices = ", ".join(sorted(self.languages))
            raise EartuneError(f"{self.name} has no language {language!r}. It has: {choices}.")
        return code

    def detect_language(self, waveforms: Sequence[Waveform]) -> str:
        if len(self.languages) == 1:
            return self.languages[0]
        guesses = list(map(self.guess_language, waveforms))
        return max(guesses, key=guesses.count)

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        stock_window: bool = False,
        augment: FeatureAugmentation | None = None,
    ) -> list[Request]:
        return list(zip(waveforms, languages, strict=True))

    def transcribe(self, encoded: list[Request]) -> list[Transcript]:
        found = (self.decode(waveform, language, plainly=True) for waveform, language in encoded)
        return [Transcript(" ".join(s.text for s in segments), runaway=False) for segments in found]

    def find_segments(self, passage: Waveform, language: str) -> list[Segment]:
        return self.decode(passage, language, plainly=False)
