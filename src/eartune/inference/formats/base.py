"""What an export format has to say and do."""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from eartune.adapters.origin import Origin
from eartune.errors import EartuneError
from eartune.recognizers import BaseRecognizer, WhisperRecognizer
from eartune.recognizers.base import BaseListener
from eartune.recognizers.records import Waveform

MAX_PROMPT_TOKENS = 4  # the start, the language, the task, and no timestamps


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
    def write(
        self,
        recognizer: BaseRecognizer[Any],
        folder: Path,
        origin: Origin,
        quantization: str | None,
    ) -> None:
        """Write a merged model into `folder`, or refuse one that the tool can't run."""

    @abstractmethod
    def hear(
        self,
        folder: Path,
        clips: Sequence[Waveform],
        language: str,
        recognizer: BaseRecognizer[Any],
        origin: Origin,
    ) -> list[str]:
        """The tool's greedy transcripts, from the export of `recognizer` in `folder`."""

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

    def hear(
        self,
        folder: Path,
        clips: Sequence[Waveform],
        language: str,
        recognizer: BaseRecognizer[Any],
        origin: Origin,
    ) -> list[str]:
        listener = self.listener(folder, 1, torch.device("cpu"), origin)
        transcripts = listener.transcribe(listener.encode(clips, [language] * len(clips)))
        return [transcript.text for transcript in transcripts]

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
