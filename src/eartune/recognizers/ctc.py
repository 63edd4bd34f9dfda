"""wav2vec2 and its relatives: one character or a blank for each 20 ms."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModelForCTC, Wav2Vec2FeatureExtractor

from eartune.audio import SAMPLE_RATE_HZ
from eartune.corpora.model_limits import CTC_LIMITS
from eartune.errors import EartuneError
from eartune.recognizers.cpu_speed import speed_up_on_cpu
from eartune.recognizers.ctc_vocabulary import VOCABULARY_FILE, CtcVocabulary
from eartune.recognizers.pretrained import fetch_model, name_model, weights_fingerprint
from eartune.recognizers.protocol import (
    FeatureAugmentation,
    Label,
    Segment,
    TokenLoss,
    Transcript,
    Waveform,
)

log = logging.getLogger(__name__)

CTC_MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")
VOCABULARIES = ("auto", "checkpoint", "corpus")
FEED_FORWARD = ("intermediate_dense", "output_dense")
MIN_SAMPLES = SAMPLE_RATE_HZ // 10  # the convolutions fail on much less
SEGMENT_PAUSE_SECONDS = 0.4
MAX_SEGMENT_SECONDS = 7.0


class CtcRecognizer:
    """`vocabulary` is the `checkpoint`'s, one made from the `corpus`, or `auto`: its own if any."""

    limits = CTC_LIMITS
    passage_seconds = 20.0
    beams = 1
    fits_window = False
    learns_timestamps = False
    prefers_sentence_case = False
    vocabulary: CtcVocabulary

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        vocabulary: str = "auto",
        bucket_seconds: float = 0.5,
        gradient_checkpointing: bool = False,
    ) -> None:
        if vocabulary not in VOCABULARIES:
            raise EartuneError(
                f"model.vocabulary={vocabulary} is not one of {', '.join(VOCABULARIES)}."
            )
        if bucket_seconds <= 0:
            raise EartuneError(f"model.bucket_seconds={bucket_seconds} must be above 0.")
        files = fetch_model(name, revision)
        self.name, self.revision, self.bucket_seconds = name, files.revision, bucket_seconds
        self.model, self._extractor = _load(files.folder, name)
        name_model(self.model, name, files)
        speed_up_on_cpu(self.model)
        self.fingerprint = weights_fingerprint(self.model.base_model)  # a head may be random
        self.has_vocabulary = vocabulary != "corpus" and (files.folder / VOCABULARY_FILE).exists()
        if self.has_vocabulary:
            self.vocabulary = CtcVocabulary.load(files.folder)
        elif vocabulary == "checkpoint":
            raise EartuneError(f"{name} has no vocabulary. Set model.vocabulary=corpus.")
        self.new_modules: Sequence[str] = ()
        # WavLM's attention reads its projections' weights directly, past any adapter.
        is_wavlm = self.model.config.model_type == "wavlm"
        attention = () if is_wavlm else ("q_proj", "k_proj", "v_proj", "out_proj")
        self.projections: Sequence[str] = (*attention, *FEED_FORWARD)
        self._frame_samples: int = self.model.config.inputs_to_logits_ratio
        self.model.freeze_feature_encoder()
        if gradient_checkpointing:
            self.model.gradient_checkpointing_enable({"use_reentrant": False})
            self.model.disable_input_require_grads()

    def meet_labels(self, texts: Iterable[str]) -> None:
        if self.has_vocabulary:
            self.vocabulary.check_spells(texts, self.name)
        else:
            self._replace_head(CtcVocabulary.of_texts(texts))
            log.info(
                f"Training a new head for the corpus's {self.vocabulary.size - 3} characters. "
                "It will write nothing at first."
            )

    def load_vocabulary(self, adapter_folder: Path) -> None:
        if (adapter_folder / VOCABULARY_FILE).exists():
            self._replace_head(CtcVocabulary.load(adapter_folder))

    def resolve_language(self, language: str) -> str:
        return language

    def detect_language(self, waveforms: Sequence[Waveform]) -> None:
        return None

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        stock_window: bool = False,
        augment: FeatureAugmentation | None = None,
    ) -> list[Tensor]:
        """Each clip's logits. Group norm sees padding, so only training pads, up to a bucket."""
        step = math.ceil(self.bucket_seconds * SAMPLE_RATE_HZ) if self.model.training else 1
        rows_by_length = defaultdict(list)
        for row, waveform in enumerate(waveforms):
            rows_by_length[max(math.ceil(len(waveform) / step) * step, MIN_SAMPLES)].append(row)
        by_row: dict[int, Tensor] = {}
        for samples, rows in rows_by_length.items():
            logits = self._logits([waveforms[row] for row in rows], samples, augment)
            by_row.update(zip(rows, logits, strict=True))
        return [by_row[row] for row in sorted(by_row)]

    def loss(
        self, encoded: list[Tensor], labels: Sequence[Label | None], label_smoothing: float = 0.0
    ) -> TokenLoss:
        total, tokens, correct = encoded[0].float().sum() * 0, 0, 0  # in the graph even if empty
        for logits, label in zip(encoded, labels, strict=True):
            if not isinstance(label, str):
                continue
            targets = self.vocabulary.targets(label)
            repeats = sum(a == b for a, b in zip(targets, targets[1:], strict=False))  # noqa: RUF007
            if len(targets) + repeats > len(logits):
                continue  # no alignment exists, and the loss would be infinite
            log_probabilities = logits.float().log_softmax(dim=-1)
            alignment = functional.ctc_loss(
                log_probabilities,
                torch.tensor(targets, dtype=torch.long, device=logits.device),
                torch.tensor(len(logits)),
                torch.tensor(len(targets)),
                blank=self.vocabulary.blank,
                reduction="sum",
            )
            uniform = -log_probabilities.mean() * len(targets)
            total = total + torch.lerp(alignment, uniform, label_smoothing)
            heard = self.vocabulary.collapse(logits.argmax(dim=-1).tolist())
            tokens += len(targets)
            correct += max(len(targets) - Levenshtein.distance(targets, heard), 0)
        return TokenLoss(total, tokens, total.new_tensor(correct))

    def transcribe(self, encoded: list[Tensor]) -> list[Transcript]:
        texts = (" ".join(word.text for word in self._words(logits)) for logits in encoded)
        return [Transcript(text, runaway=False) for text in texts]

    @torch.no_grad()
    def find_segments(self, passage: Waveform, language: str) -> list[Segment]:
        segments: list[Segment] = []
        for word in self._words(self.encode([passage], [language])[0]):
            if (
                segments
                and word.start - segments[-1].end < SEGMENT_PAUSE_SECONDS
                and word.end - segments[-1].start < MAX_SEGMENT_SECONDS
            ):
                last = segments.pop()
                word = Segment(last.start, word.end, f"{last.text} {word.text}")
            segments.append(word)
        return segments

    def save_processor(self, folder: Path) -> None:
        self._extractor.save_pretrained(folder)
        self.vocabulary.tokenizer.save_pretrained(folder)

    def _words(self, logits: Tensor) -> list[Segment]:
        frame_ids = logits.argmax(dim=-1).tolist()
        return self.vocabulary.words(frame_ids, self._frame_samples / SAMPLE_RATE_HZ)

    def _logits(
        self, clips: Sequence[Waveform], samples: int, augment: FeatureAugmentation | None
    ) -> Tensor:
        padded = torch.zeros(len(clips), samples)
        for row, clip in zip(padded, clips, strict=True):
            if self._extractor.do_normalize and len(clip):
                clip = (clip - clip.mean()) / np.sqrt(clip.var() + 1e-7)
            row[: len(clip)] = torch.from_numpy(clip)
        frames = [len(clip) // self._frame_samples for clip in clips]
        with self.model.base_model.feature_extractor.register_forward_hook(
            lambda _module, _inputs, features: augment(features, frames) if augment else features
        ):
            logits: Tensor = self.model(padded.to(self.model.device)).logits
        return logits

    def _replace_head(self, vocabulary: CtcVocabulary) -> None:
        self.vocabulary, self.has_vocabulary, self.new_modules = vocabulary, True, ("lm_head",)
        self.model.lm_head = nn.Linear(self.model.lm_head.in_features, vocabulary.size)
        for parameter in self.model.lm_head.parameters():
            nn.init.zeros_(parameter)  # the same in every process, whatever its random state
        self.model.config.update({"vocab_size": vocabulary.size, "pad_token_id": vocabulary.blank})


def _load(folder: Path, name: str) -> tuple[Any, Any]:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config.model_type not in CTC_MODEL_TYPES:
            raise ValueError(f"it is a {config.model_type} model.")
        # Layer drop leaves DDP waiting for gradients. The model's own masking crashes on short
        # clips, and its mask embedding is missing from some checkpoints: eartune masks instead.
        config.update({"layerdrop": 0.0, "mask_time_prob": 0.0, "mask_feature_prob": 0.0})
        config.attention_dropout = 0.0  # with it, a CPU keeps every layer's frames² scores
        model = AutoModelForCTC.from_pretrained(
            folder, config=config, dtype=torch.float32, use_safetensors=True
        )
        return model, Wav2Vec2FeatureExtractor.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise EartuneError(
            f"model.name={name} can't be loaded as a CTC model: {str(error).splitlines()[0]} "
            f"Give a hub name or a folder of one of these kinds: {', '.join(CTC_MODEL_TYPES)}."
        ) from error
