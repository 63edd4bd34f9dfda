"""One example, with its audio decoded."""

from dataclasses import dataclass

from eartune.audio import SAMPLE_RATE_HZ
from eartune.corpora import Utterance
from eartune.recognizers.protocol import Label, Waveform


@dataclass(frozen=True)
class Clip:
    utterance: Utterance  # of a joined example, the first
    waveform: Waveform  # empty if the audio could not be read
    label: Label
    language: str

    @property
    def seconds(self) -> float:
        return len(self.waveform) / SAMPLE_RATE_HZ
