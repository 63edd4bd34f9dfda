"""What eartune's commands need from faster-whisper and whisper.cpp alike."""

import sys
from abc import abstractmethod
from collections.abc import Sequence

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.corpora import ModelLimits
from eartune.errors import EartuneError
from eartune.recognizers.base import BaseListener, cap_characters
from eartune.recognizers.records import FeatureAugmentation, Segment, Transcript, Waveform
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
    def guess_language(self, waveform: Waveform) -> dict[str, float]:
        """How likely each of several is."""

    def resolve_language(self, language: str) -> str:
        if (code := language_code(language)) not in self.languages:
            choices = ", ".join(sorted(self.languages))
            raise EartuneError(f"{self.name} has no language {language!r}. It has: {choices}.")
        return code

    def language_chances(self, waveforms: Sequence[Waveform]) -> list[dict[str, float]]:
        if len(self.languages) == 1:
            return [{self.languages[0]: 1.0} for _ in waveforms]
        return list(map(self.guess_language, waveforms))

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        full_window: bool = False,
        augment: FeatureAugmentation | None = None,
    ) -> list[Request]:
        return list(zip(waveforms, languages, strict=True))

    def transcribe(self, encoded: list[Request]) -> list[Transcript]:
        transcripts = []
        for waveform, language in encoded:
            text = " ".join(each.text for each in self.decode(waveform, language, plainly=True))
            cap = int(cap_characters(len(waveform) / SAMPLE_RATE_HZ))
            transcripts.append(Transcript(text[: cap + 1], runaway=len(text) > cap))
        return transcripts

    def find_segments(self, passage: Waveform, language: str) -> list[Segment]:
        return self.decode(passage, language, plainly=False)
