"""Whisper as one file for whisper.cpp. Needs the `ggml` extra."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from eartune.adapters.origin import Origin
from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.errors import EartuneError
from eartune.inference.formats.base import Export, ToolListener, WhisperFormat
from eartune.inference.formats.ggml_file import FILE_TYPES, check_shape, write_ggml_file
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.protocol import Waveform

MIN_SAMPLES = int(1.1 * SAMPLE_RATE_HZ)  # some versions skip anything under a second
# What whisper.cpp bans first: a bare space, and the end token of English-only and other models.
BLANK_TOKENS = (220, 50256, 50257)


class GgmlFormat(WhisperFormat):
    name, tool, library = "ggml", "whisper.cpp", "whisper.cpp"
    quantizations = tuple(FILE_TYPES)
    extra_modules = ("gguf", "pywhispercpp.model")
    weights_file = "ggml-model.bin"
    max_tokens = 220

    def write(self, export: Export) -> None:
        whisper = self.plain_whisper(export.recognizer)
        check_shape(whisper)
        write_ggml_file(
            whisper, export.folder / self.weights_file, export.quantization or "float16"
        )

    def listener(
        self, folder: Path, beams: int, device: torch.device, origin: Origin
    ) -> "GgmlListener":
        return GgmlListener(folder / self.weights_file, beams, device, origin)

    def usage(self, folder_name: str, recognizer: BaseRecognizer[Any]) -> str:
        language, task = recognizer.language, recognizer.task
        words = ["whisper-cli", "--model", f"{folder_name}/{self.weights_file}"]
        words += ["--language", language or "auto", *["--translate"] * (task == "translate")]
        return f"```bash\n{shlex.join(words)} clip.wav\n```"


class GgmlListener(ToolListener):
    def __init__(self, path: Path, beams: int, device: torch.device, origin: Origin) -> None:
        from pywhispercpp.model import Model

        self.name, self.beams = str(path.parent), beams
        self.task = origin.model_options.get("task", "transcribe")
        with _collecting_messages() as messages:
            self._model = Model(
                str(path),
                params_sampling_strategy=int(beams > 1),
                context_params={"use_gpu": device.type != "cpu"},
                n_threads=torch.get_num_threads(),
                beam_search={"beam_size": beams, "patience": -1.0},
                translate=self.task == "translate",
                suppress_blank=not any(map(origin.taught.allows, BLANK_TOKENS)),
                print_progress=False,
            )
        # Only its log tells of a failure, after which any call would crash the process.
        if any("failed to" in message for message in messages[-1:]):
            raise EartuneError(f"whisper.cpp can't load {path}. Copy or export it again.")

    @property
    def languages(self) -> Sequence[str]:
        from _pywhispercpp import whisper_is_multilingual

        is_multilingual = whisper_is_multilingual(vars(self._model)["_ctx"])
        return list(self._model.available_languages()) if is_multilingual else ["en"]

    def guess_language(self, waveform: Waveform) -> dict[str, float]:
        _, chances = self._model.auto_detect_language(_long_enough(waveform))
        return {str(code): float(chance) for code, chance in chances.items()}

    def decode(self, waveform: Waveform, language: str) -> str:
        found = self._model.transcribe(
            _long_enough(waveform), language=language, no_timestamps=True, temperature_inc=0.0
        )
        return " ".join(each.text for each in found if each.text)


@contextmanager
def _collecting_messages() -> Iterator[list[str]]:
    """whisper.cpp's own, which it would otherwise print."""
    from _pywhispercpp import whisper_log_set

    messages: list[str] = []
    whisper_log_set(lambda _level, message: messages.append(message))
    try:
        yield messages
    finally:
        whisper_log_set(None)


def _long_enough(waveform: Waveform) -> Waveform:
    """Silence changes nothing, since the window is filled with it anyway."""
    return np.pad(waveform, (0, max(MIN_SAMPLES - len(waveform), 0)))
