"""Whisper in CTranslate2's format, which faster-whisper runs. Needs the `ct2` extra."""

import json
import logging
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from eartune.audio import SAMPLE_RATE_HZ
from eartune.corpora import ModelLimits
from eartune.errors import EartuneError
from eartune.recognizers import Segment, Transcript, WhisperRecognizer, Word, WordedSegment
from eartune.recognizers.protocol import FeatureAugmentation, Waveform

log = logging.getLogger(__name__)

Request = tuple[Waveform, str]  # a clip and its language
# Without timestamps or sampling, as the other models are scored.
PLAIN_DECODING = {"without_timestamps": True, "temperature": 0.0}


def is_ct2_folder(folder: Path) -> bool:
    return (folder / "model.bin").exists()


def import_faster_whisper() -> Any:
    try:
        import faster_whisper
    except ImportError:
        raise EartuneError(
            'The ct2 format needs its extra. In the checkout, run: pip install ".[ct2]"'
        ) from None
    return faster_whisper


def write_ct2(
    whisper: WhisperRecognizer, folder: Path, languages: Sequence[str], quantization: str | None
) -> None:
    from ctranslate2.converters import TransformersConverter

    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".merged") as merged:
        whisper.model.save_pretrained(merged)
        whisper.save_processor(Path(merged))
        TransformersConverter(merged).convert(str(folder), quantization=quantization, force=True)
        for name in ("tokenizer.json", "preprocessor_config.json"):
            shutil.copy(Path(merged, name), folder)
    if whisper.tokens.languages and languages:
        # faster-whisper detects among these, and a tuned model's guess among all is unreliable.
        config = json.loads((folder / "config.json").read_bytes())
        config["lang_ids"] = [whisper.tokens.languages[code] for code in languages]
        (folder / "config.json").write_text(json.dumps(config, indent=2))


class Ct2Listener:
    limits = ModelLimits(30.0, sys.maxsize, len)
    passage_seconds = 300.0
    _hot_words: str | None = None

    def __init__(self, folder: Path, beams: int, device: torch.device) -> None:
        self.name, self.beams = str(folder), beams
        try:
            self._model = _open_on_gpu(folder, device) or _open(folder, "cpu")
        except (RuntimeError, ValueError) as error:
            raise EartuneError(f"faster-whisper can't load {folder} ({error}).") from error

    def resolve_language(self, language: str) -> str:
        name = language.strip().lower()
        code = str(TO_LANGUAGE_CODE.get(name, name.replace("_", "-").split("-")[0]))
        if code not in self._model.supported_languages:
            choices = ", ".join(sorted(self._model.supported_languages))
            raise EartuneError(f"{self.name} has no language {language!r}. It has: {choices}.")
        return code

    def detect_language(self, waveforms: Sequence[Waveform]) -> str:
        if len(self._model.supported_languages) == 1:
            return str(self._model.supported_languages[0])
        guesses = [str(self._model.detect_language(waveform)[0]) for waveform in waveforms]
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
        found = (
            self._segments(waveform, language, **PLAIN_DECODING) for waveform, language in encoded
        )
        return [Transcript(" ".join(s.text for s in segments), runaway=False) for segments in found]

    def find_segments(self, passage: Waveform, language: str) -> list[Segment]:
        return self._segments(passage, language)

    def find_worded_segments(
        self, passage: Waveform, language: str, **options: Any
    ) -> list[WordedSegment]:
        return [
            WordedSegment(
                *(float(found.start), float(found.end), found.text.strip()),
                words=[
                    Word(
                        float(w.start), float(w.end), w.word.strip(), round(float(w.probability), 3)
                    )
                    for w in found.words
                ],
            )
            for found in self._decode(passage, language, word_timestamps=True, **options)
        ]

    def hear_words(self, clips: Sequence[Waveform], language: str) -> list[list[Word]]:
        found = (self.find_worded_segments(clip, language, **PLAIN_DECODING) for clip in clips)
        return [[word for segment in segments for word in segment.words] for segments in found]

    def favour(self, terms: Sequence[str]) -> None:
        """As faster-whisper's hot words, of which about 200 tokens fit its prompt."""
        self._hot_words = ", ".join(terms)

    def _segments(self, waveform: Waveform, language: str, **options: Any) -> list[Segment]:
        found = self._decode(waveform, language, **options)
        return [Segment(s.start, s.end, s.text.strip()) for s in found]

    def _decode(self, waveform: Waveform, language: str, **options: Any) -> list[Any]:
        options |= {"beam_size": self.beams, "hotwords": self._hot_words}
        found, _ = self._model.transcribe(waveform, language, **options)
        return [segment for segment in found if segment.text.strip()]


def _open(folder: Path, device_type: str, index: int = 0) -> Any:
    threads = torch.get_num_threads()
    return import_faster_whisper().WhisperModel(
        str(folder), device_type, index, cpu_threads=threads
    )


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
