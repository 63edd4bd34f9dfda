"""Whisper in CTranslate2's format, which faster-whisper runs. Needs the `ct2` extra."""

import json
import logging
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch

from eartune.adapters.origin import Origin
from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.errors import EartuneError
from eartune.inference.formats.base import (
    MAX_PROMPT_TOKENS,
    Export,
    ToolListener,
    WhisperFormat,
    capped,
)
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.protocol import Taught, Transcript, Waveform, Word

log = logging.getLogger(__name__)

# Hot words and earlier text don't both fit the prompt.
PLAIN_DECODING = {"without_timestamps": True, "temperature": 0, "condition_on_previous_text": False}
# CTranslate2 writes at most half of `max_length` tokens, which stops it at 224 of Whisper's 448.
USUAL_MAX_LENGTH = 448
FULL_MAX_LENGTH = 2 * (USUAL_MAX_LENGTH - MAX_PROMPT_TOKENS)
# faster-whisper looks these up by name. A vocabulary that was pruned may have lost some.
CONTROL_TOKENS = {"<|transcribe|>", "<|translate|>", "<|startofprev|>", "<|startoflm|>"}

USAGE = """```python
from faster_whisper import WhisperModel

model = WhisperModel({folder!r}){length}
segments, _ = model.transcribe("clip.wav"{options})
print("".join(segment.text for segment in segments))
```"""


class Ct2Format(WhisperFormat):
    name, tool, library = "ct2", "faster-whisper", "ctranslate2"
    quantizations = ("int8", "int8_float16", "int8_bfloat16", "int16", "float16", "bfloat16")
    extra_modules = ("faster_whisper",)
    weights_file = "model.bin"

    def write(self, export: Export) -> None:
        from ctranslate2.converters import TransformersConverter

        whisper = self.plain_whisper(export.recognizer)
        if lacking := CONTROL_TOKENS - whisper.tokens.tokenizer.get_vocab().keys():
            raise EartuneError(
                "faster-whisper can't run this model, since its vocabulary lacks "
                f"{', '.join(sorted(lacking))}: use --format hf."
            )
        folder, origin = export.folder, export.origin
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".merged") as merged:
            whisper.model.save_pretrained(merged)
            whisper.save_processor(Path(merged))
            TransformersConverter(merged).convert(
                str(folder), quantization=export.quantization, force=True
            )
            for name in ("tokenizer.json", "preprocessor_config.json"):
                shutil.copy(Path(merged, name), folder)
        if whisper.tokens.languages and origin.languages:
            # faster-whisper detects among these, and a tuned model's guess among all is unreliable.
            config = json.loads((folder / "config.json").read_bytes())
            config["lang_ids"] = [whisper.tokens.languages[code] for code in origin.languages]
            (folder / "config.json").write_text(json.dumps(config, indent=2))

    def listener(
        self, folder: Path, beams: int, device: torch.device, origin: Origin
    ) -> "Ct2Listener":
        return Ct2Listener(folder, beams, device, origin)

    def usage(self, folder_name: str, recognizer: BaseRecognizer[Any]) -> str:
        taught, length = recognizer.taught, ""
        options: dict[str, Any] = {} if recognizer.task == "transcribe" else {"task": "translate"}
        if _has_long_labels(taught):
            length = f"\nmodel.max_length = {FULL_MAX_LENGTH}  # or it stops after 224 tokens"
            options["condition_on_previous_text"] = False
        tokens = self.plain_whisper(recognizer).tokens
        if tokens.end not in tokens.never_first:
            options["suppress_blank"] = False
        if tokens.has_lifted_a_ban:  # faster-whisper would ban by a list of its own
            options["suppress_tokens"] = tokens.never_decoded
        arguments = "".join(f", {name}={value!r}" for name, value in options.items())
        return USAGE.format(folder=folder_name, length=length, options=arguments)


class Ct2Listener(ToolListener):
    _hot_words: str | None = None

    def __init__(self, folder: Path, beams: int, device: torch.device, origin: Origin) -> None:
        self.name, self.beams, self._taught = str(folder), beams, origin.taught
        self.task = origin.model_options.get("task", "transcribe")
        try:
            self._model = _open_on_gpu(folder, device) or _open(folder, "cpu")
        except (RuntimeError, ValueError) as error:
            raise EartuneError(f"faster-whisper can't load {folder} ({error}).") from error
        config = json.loads((folder / "config.json").read_bytes())
        self._end = end = self._model.hf_tokenizer.token_to_id("<|endoftext|>")

        def is_banned(token_id: int) -> bool:
            return token_id >= end or not self._taught.allows(token_id)

        self._bans = {
            "suppress_tokens": list(filter(is_banned, config.get("suppress_ids") or ())),
            "suppress_blank": not any(
                map(self._taught.allows, config.get("suppress_ids_begin") or ())
            ),
        }

    @property
    def languages(self) -> Sequence[str]:
        return list(self._model.supported_languages)

    def guess_language(self, waveform: Waveform) -> dict[str, float]:
        return dict(self._model.detect_language(waveform)[2])

    def decode(self, waveform: Waveform, language: str) -> str:
        return " ".join(segment.text.strip() for segment in self._decode(waveform, language))

    def transcribe_words(self, clips: Sequence[Waveform], language: str) -> list[Transcript]:
        heard = []
        for clip in clips:
            found = self._decode(clip, language, word_timestamps=True)
            words = [
                Word(float(w.start), float(w.end), w.word.strip(), round(float(w.probability), 3))
                for segment in found
                for w in segment.words
            ]
            text = " ".join(segment.text.strip() for segment in found)
            heard.append(replace(capped(text, clip), words=words))
        return heard

    def favour(self, terms: Sequence[str]) -> None:
        """As faster-whisper's hot words, of which it reads only as many as fit half its window."""
        encode = self._model.hf_tokenizer.encode
        lengths = accumulate(len(encode(f" {term},", add_special_tokens=False)) for term in terms)
        fitting = sum(length < USUAL_MAX_LENGTH // 2 for length in lengths)
        if fitting < len(terms):
            log.warning(
                f"faster-whisper has room for only the first {fitting:,} of the {len(terms):,} "
                "terms. The run that this export came from takes them all."
            )
        self._hot_words = ", ".join(terms[:fitting])

    def _decode(self, waveform: Waveform, language: str, **options: Any) -> list[Any]:
        options |= {"beam_size": self.beams, "hotwords": self._hot_words, "task": self.task}
        # Hot words take the positions that a long transcript needs.
        self._model.max_length = USUAL_MAX_LENGTH if self._hot_words else FULL_MAX_LENGTH
        found, _ = self._model.transcribe(
            waveform, language, **options, **PLAIN_DECODING, **self._bans
        )
        segments = []
        for segment in found:
            segments.append(segment)
            # To time words, it would go on to hear what follows the last one, and invent more.
            if max(segment.tokens, default=0) <= self._end:
                break
        return [segment for segment in segments if segment.text.strip()]


def _has_long_labels(taught: Taught) -> bool:
    """Two timestamps and the end token come on top."""
    return taught.longest_label_tokens + 3 > USUAL_MAX_LENGTH // 2


def _open(folder: Path, device_type: str, index: int = 0) -> Any:
    from faster_whisper import WhisperModel

    return WhisperModel(str(folder), device_type, index, cpu_threads=torch.get_num_threads())


def _open_on_gpu(folder: Path, device: torch.device) -> Any:
    """None if `device` is the CPU or CTranslate2 can't use it."""
    if device.type == "cpu":
        return None
    try:
        model = _open(folder, device.type, device.index or 0)
        # cuBLAS is looked for only at the first multiplication.
        model.encode(model.feature_extractor(np.zeros(SAMPLE_RATE_HZ, np.float32)))
    except (RuntimeError, ValueError) as error:
        log.warning(
            f"faster-whisper can't use {device} ({error}), so it runs on the CPU. It needs an "
            "NVIDIA GPU, with cuBLAS 12 on the library path."
        )
        return None
    return model
