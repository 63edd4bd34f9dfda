"""What an export format has to say and do, and what the tools that run only Whisper share."""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from eartune.adapters.origin import Origin
from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.corpora import ModelLimits
from eartune.errors import EartuneError
from eartune.recognizers import BaseRecognizer, WhisperRecognizer
from eartune.recognizers.base import BaseListener, cap_characters
from eartune.recognizers.protocol import FeatureAugmentation, Transcript, Waveform
from eartune.recognizers.whisper_languages import language_code

MAX_PROMPT_TOKENS = 4  # the start, the language, the task, and no timestamps

Request = tuple[Waveform, str]  # a clip and its language


@dataclass(frozen=True)
class Export:
    """A merged model, and where and how it is to be written."""

    recognizer: BaseRecognizer[Any]
    origin: Origin
    folder: Path
    quantization: str | None


class ExportFormat(ABC):
    name: str  # for --format
    tool: str  # that runs it
    library: str  # what the Hub calls that tool
    quantizations: Sequence[str]
    extra_modules: Sequence[str] = ()  # that the extra of its name installs
    computes_alike = False  # whether the tool's transcripts should be the very same as eartune's
    max_tokens = sys.maxsize  # that the tool can be made to write for one clip

    def check_installed(self) -> None:
        try:
            for module in self.extra_modules:
                importlib.import_module(module)
        except ImportError:
            raise EartuneError(
                f"The {self.name} format needs its extra. In the checkout, run: "
                f'pip install ".[{self.name}]"'
            ) from None

    @abstractmethod
    def write(self, export: Export) -> None:
        """Write the files, or refuse one that the tool can't run."""

    @abstractmethod
    def hear(self, export: Export, clips: Sequence[Waveform], language: str) -> list[str]:
        """The tool's greedy transcripts, from the files that `write` made."""

    @abstractmethod
    def usage(self, folder_name: str, recognizer: BaseRecognizer[Any]) -> str:
        """A Markdown code block that runs the export, so that it writes all that it was taught."""


class WhisperFormat(ExportFormat):
    """The format of a tool that runs only Whisper."""

    weights_file: str  # by which such a folder is known

    @abstractmethod
    def listener(
        self, folder: Path, beams: int, device: torch.device, origin: Origin
    ) -> BaseListener[Any]:
        """The export in `folder`, run by its tool."""

    def hear(self, export: Export, clips: Sequence[Waveform], language: str) -> list[str]:
        listener = self.listener(export.folder, 1, torch.device("cpu"), export.origin)
        return [transcript.text for transcript in listener.transcribe_clips(clips, language)]

    def plain_whisper(self, recognizer: BaseRecognizer[Any]) -> WhisperRecognizer:
        """The same recogniser, if the tool can run it."""
        if not isinstance(recognizer, WhisperRecognizer):
            raise EartuneError(
                f"{self.tool} runs only Whisper, and this is {recognizer.family.title}: use "
                "--format hf."
            )
        if recognizer.tokens.added_words:
            raise EartuneError(
                f"{recognizer.name} has words added to its tokenizer, which {self.tool} would "
                "drop: use --format hf."
            )
        return recognizer


class ToolListener(BaseListener[list[Request]]):
    """Whisper in another tool, which takes a clip from samples to text in one call."""

    limits = ModelLimits(30.0, sys.maxsize, len)

    @property
    @abstractmethod
    def languages(self) -> Sequence[str]:
        """The codes of those that the model has."""

    @abstractmethod
    def decode(self, waveform: Waveform, language: str) -> str:
        """Without timestamps or sampling, as eartune decodes."""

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
        augment: FeatureAugmentation | None = None,
    ) -> list[Request]:
        return list(zip(waveforms, languages, strict=True))

    def transcribe(self, encoded: list[Request]) -> list[Transcript]:
        return [capped(self.decode(clip, language), clip) for clip, language in encoded]


def capped(text: str, clip: Waveform) -> Transcript:
    """A tool's text, cut off where eartune would have stopped decoding."""
    cap = int(cap_characters(len(clip) / SAMPLE_RATE_HZ))
    return Transcript(text[: cap + 1], runaway=len(text) > cap)
