"""wav2vec2 and its relatives, which read raw samples: one character or a blank for each 20 ms."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.devices import upload
from eartune.errors import EartuneError
from eartune.recognizers.ctc import mms
from eartune.recognizers.ctc.base import BaseCtcRecognizer
from eartune.recognizers.ctc.vocabulary import CtcVocabulary
from eartune.recognizers.families import FAMILIES
from eartune.recognizers.frames import MIN_SAMPLES
from eartune.recognizers.model_files import ModelFiles, fetch_model
from eartune.recognizers.protocol import FeatureAugmentation, Waveform

ATTENTION = ("q_proj", "k_proj", "v_proj", "out_proj")
FEED_FORWARD = ("intermediate_dense", "output_dense")


class CtcRecognizer(BaseCtcRecognizer):
    """wav2vec2, XLS-R, MMS, HuBERT, WavLM, data2vec or UniSpeech.

    `target_lang` picks one of the languages of MMS, such as `mal`. The base class has the other
    arguments.
    """

    family = FAMILIES["wav2vec2"]
    stored_options = ("target_lang",)
    _languages: Sequence[str] = ()  # of an MMS checkpoint, unless `target_lang` has settled it

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        vocabulary: str = "auto",
        bucket_seconds: float = 0.5,
        gradient_checkpointing: bool = False,
        target_lang: str | None = None,
        add_letters: bool = True,
    ) -> None:
        self.target_lang = None if target_lang is None else str(target_lang)
        super().__init__(
            name, revision, vocabulary, bucket_seconds, gradient_checkpointing, add_letters
        )
        # WavLM's attention reads its projections' weights directly, past any adapter.
        is_wavlm = self.model.config.model_type == "wavlm"
        self.projections = FEED_FORWARD if is_wavlm else (*ATTENTION, *FEED_FORWARD)
        self._frame_samples: int = self.model.config.inputs_to_logits_ratio
        self.model.freeze_feature_encoder()

    @classmethod
    def open(
        cls, name: str, revision: str | None, window: str, language: str | None, **options: Any
    ) -> Self:
        languages = mms.languages_of(fetch_model(name, revision).folder)
        if not (language and languages) or "target_lang" in options:
            return cls(name, revision, **options)
        recognizer = cls(name, revision, target_lang=mms.code_among(languages, language))
        recognizer._languages = languages
        return recognizer

    def resolve_language(self, language: str) -> str:
        is_stated = self._languages and language != "und"
        if is_stated and mms.code_among(self._languages, language) != self._heard_as:
            raise self._needs_a_language(f"it would hear {language} as {self._heard_as}")
        return language

    def language_chances(self, waveforms: Sequence[Waveform]) -> list[dict[str, float]]:
        if self._languages and not self.target_lang:
            raise self._needs_a_language("it can't tell which is spoken")
        return []

    def _needs_a_language(self, finding: str) -> EartuneError:
        return EartuneError(
            f"{self.name} takes one of its {len(self._languages)} languages at a time, and "
            f"{finding}. Name it with model.target_lang (--language)."
        )

    def load(self, files: ModelFiles) -> tuple[Any, Any]:
        model, extractor = super().load(files)
        if self.target_lang:
            mms.load_language(model, files, self.target_lang)
        return model, extractor

    def read_vocabulary(self, folder: Path) -> CtcVocabulary:
        if not (languages := mms.languages_of(folder)):
            return CtcVocabulary.load(folder)
        chosen = {"target_lang": self.target_lang} if self.target_lang else {}
        vocabulary = CtcVocabulary.load(folder, **chosen)
        self._heard_as = vocabulary.tokenizer.target_lang
        self._languages = () if chosen else languages
        return vocabulary

    @property
    def frame_seconds(self) -> float:
        return self._frame_samples / SAMPLE_RATE_HZ

    def count_frames(self, input_lengths: Tensor) -> Tensor:
        frames: Tensor = self.model._get_feat_extract_output_lengths(input_lengths)
        return frames

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        augment: FeatureAugmentation | None = None,
    ) -> list[Tensor]:
        """Each clip's logits. Group norm sees padding, so only training pads, up to a bucket."""
        step = math.ceil(self.bucket_seconds * SAMPLE_RATE_HZ) if self.model.training else 1
        rows_by_length = defaultdict(list)
        for row, waveform in enumerate(waveforms):
            rows_by_length[max(math.ceil(len(waveform) / step) * step, MIN_SAMPLES)].append(row)
        groups = list(rows_by_length.items())
        # Padding costs a CPU its arithmetic, while a GPU pays more for each further pass.
        in_one_pass = self.model.training and self.model.device.type != "cpu"
        by_row: dict[int, Tensor] = {}
        with self.precision():
            for together in [groups] if in_one_pass else [[group] for group in groups]:
                rows = [row for _, rows in together for row in rows]
                by_row.update(zip(rows, self._logits(waveforms, together, augment), strict=True))
        return [by_row[row] for row in sorted(by_row)]

    def _logits(
        self,
        waveforms: Sequence[Waveform],
        groups: Sequence[tuple[int, Sequence[int]]],
        augment: FeatureAugmentation | None,
    ) -> list[Tensor]:
        """One pass of the transformer over groups of rows, each with its length in samples."""
        model, device = self.model, self.model.device
        features = []
        for samples, rows in groups:
            convolved = self._convolve([waveforms[row] for row in rows], samples)
            audio_frames = [len(waveforms[row]) // self._frame_samples for row in rows]
            features.append(augment(convolved, audio_frames, rows) if augment else convolved)
        longest = max(group.shape[-1] for group in features)
        padded = torch.cat([functional.pad(f, (0, longest - f.shape[-1])) for f in features])
        lengths = torch.tensor([samples for samples, rows in groups for _ in rows])
        mask = None
        if len(groups) > 1:
            mask = upload(torch.arange(int(lengths.max())) < lengths[:, None], device).long()
        # The model takes no features, so its convolutions get a stand-in and are overruled.
        with model.base_model.feature_extractor.register_forward_hook(lambda *_: padded):
            logits = model(torch.zeros(1, MIN_SAMPLES, device=device), mask).logits
        frames = self.count_frames(lengths).tolist()
        return [clip[:own] for clip, own in zip(logits, frames, strict=True)]

    def _convolve(self, clips: Sequence[Waveform], samples: int) -> Tensor:
        padded = torch.zeros(len(clips), samples)
        for row, clip in zip(padded, clips, strict=True):
            if self.processor.do_normalize and len(clip):
                clip = (clip - clip.mean()) / np.sqrt(clip.var() + 1e-7)
            row[: len(clip)] = torch.from_numpy(clip)
        features: Tensor = self.model.base_model.feature_extractor(
            upload(padded, self.model.device)
        )
        return features
