"""wav2vec2 and its relatives: one character or a blank for each 20 ms."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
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
from eartune.gpu import computing_like, upload
from eartune.recognizers.cpu_speed import speed_up_on_cpu
from eartune.recognizers.ctc_terms import TermCorrector
from eartune.recognizers.ctc_vocabulary import (
    VOCABULARY_FILE,
    CtcVocabulary,
    SpelledWord,
    join_words,
)
from eartune.recognizers.pretrained import (
    fetch_model,
    load_pretrained,
    name_model,
    weights_fingerprint,
)
from eartune.recognizers.protocol import (
    FeatureAugmentation,
    Label,
    Segment,
    TokenLoss,
    Transcript,
    Waveform,
    Word,
    WordedSegment,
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
    prefers_lower_case = True
    takes_half_weights = True
    trains_on_mps = False  # torch has no CTC loss there
    vocabulary: CtcVocabulary
    _terms: TermCorrector | None = None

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
        self.model, self._extractor, self.has_head = _load(files.folder, name)
        name_model(self.model, name, files)
        speed_up_on_cpu(self.model)
        self.fingerprint = weights_fingerprint(self.model.base_model)  # a head may be random
        self.has_vocabulary = vocabulary != "corpus" and (files.folder / VOCABULARY_FILE).exists()
        self.new_modules: Sequence[str] = ()
        if self.has_vocabulary:
            self.vocabulary = CtcVocabulary.load(files.folder)
            if not self.has_head:
                self._replace_head(self.vocabulary)
            elif self.vocabulary.highest_written_id >= self.model.lm_head.out_features:
                raise EartuneError(
                    f"{name}'s {VOCABULARY_FILE} has more characters than its head, so they are "
                    "not of one model. Restore it, or set model.vocabulary=corpus."
                )
        elif vocabulary == "checkpoint":
            raise EartuneError(f"{name} has no vocabulary. Set model.vocabulary=corpus.")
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
            if not self.has_head:
                log.info(f"{self.name} has a vocabulary but no head, so a new one is trained.")
        else:
            self._replace_head(CtcVocabulary.of_texts(texts))
            log.info(
                f"Training a new head for the corpus's {self.vocabulary.size - 3} characters. "
                "It will write nothing at first."
            )

    def load_vocabulary(self, adapter_folder: Path) -> None:
        if (adapter_folder / VOCABULARY_FILE).exists():
            self._replace_head(CtcVocabulary.load(adapter_folder))
            self.has_head = True  # the adapter's, once that is attached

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
        groups = list(rows_by_length.items())
        # Padding costs a CPU its arithmetic, while a GPU pays more for each further pass.
        in_one_pass = self.model.training and self.model.device.type != "cpu"
        by_row: dict[int, Tensor] = {}
        with computing_like(self.model.base_model.feature_projection.projection.weight):
            for together in [groups] if in_one_pass else [[group] for group in groups]:
                clips = [(samples, [waveforms[row] for row in rows]) for samples, rows in together]
                rows = [row for _, rows in together for row in rows]
                by_row.update(zip(rows, self._logits(clips, augment), strict=True))
        return [by_row[row] for row in sorted(by_row)]

    def loss(
        self, encoded: list[Tensor], labels: Sequence[Label | None], label_smoothing: float = 0.0
    ) -> TokenLoss:
        total, tokens, correct = encoded[0].float().sum() * 0, 0, 0  # in the graph even if empty
        for logits, label, frame_ids in zip(encoded, labels, _likeliest(encoded), strict=True):
            if not isinstance(label, str):
                continue
            targets = self.vocabulary.targets(label)
            repeats = sum(a == b for a, b in zip(targets, targets[1:], strict=False))  # noqa: RUF007
            if len(targets) + repeats > len(logits):
                continue  # no alignment exists, and the loss would be infinite
            log_probabilities = logits.float().log_softmax(dim=-1)
            alignment = functional.ctc_loss(
                log_probabilities,
                upload(torch.tensor(targets, dtype=torch.long), logits.device),
                torch.tensor(len(logits)),
                torch.tensor(len(targets)),
                blank=self.vocabulary.blank,
                reduction="sum",
            )
            uniform = -log_probabilities.mean() * len(targets)
            total = total + torch.lerp(alignment, uniform, label_smoothing)
            heard = self.vocabulary.collapse(frame_ids)
            tokens += len(targets)
            correct += max(len(targets) - Levenshtein.distance(targets, heard), 0)
        return TokenLoss(total, tokens, torch.full_like(total, correct), torch.cat(encoded))

    def transcribe(self, encoded: list[Tensor]) -> list[Transcript]:
        return [Transcript(join_words(words), runaway=False) for words in self._spell(encoded)]

    def find_segments(self, passage: Waveform, language: str) -> list[Segment]:
        return [
            Segment(s.start, s.end, s.text) for s in self.find_worded_segments(passage, language)
        ]

    @torch.no_grad()
    def find_worded_segments(self, passage: Waveform, language: str) -> list[WordedSegment]:
        (logits,) = self.encode([passage], [language])
        (spelled,) = self._spell([logits])
        words, firsts = self._timed(spelled, logits), list[int]()
        for index, word in enumerate(words):
            if (
                not firsts
                or word.start - words[index - 1].end >= SEGMENT_PAUSE_SECONDS
                or word.end - words[firsts[-1]].start >= MAX_SEGMENT_SECONDS
            ):
                firsts.append(index)
        return [
            WordedSegment(words[a].start, words[b - 1].end, join_words(spelled[a:b]), words[a:b])
            for a, b in pairwise([*firsts, len(words)])
        ]

    @torch.no_grad()
    def hear_words(self, clips: Sequence[Waveform], language: str) -> list[list[Word]]:
        encoded = self.encode(clips, [language] * len(clips))
        return list(map(self._timed, self._spell(encoded), encoded))

    def favour(self, terms: Sequence[str]) -> None:
        self._terms = TermCorrector(terms, self.vocabulary)

    def save_processor(self, folder: Path) -> None:
        self._extractor.save_pretrained(folder)
        self.vocabulary.tokenizer.save_pretrained(folder)

    def _spell(self, encoded: Sequence[Tensor]) -> list[list[SpelledWord]]:
        spelled = [self.vocabulary.words(frame_ids) for frame_ids in _likeliest(encoded)]
        return list(map(self._terms.corrected, spelled, encoded)) if self._terms else spelled

    def _timed(self, spelled: Sequence[SpelledWord], logits: Tensor) -> list[Word]:
        frame_seconds = self._frame_samples / SAMPLE_RATE_HZ
        likeliest = logits.float().log_softmax(dim=-1).amax(dim=-1).cpu()
        return [
            Word(
                start=frames[0] * frame_seconds,
                end=(frames[-1] + 1) * frame_seconds,
                text=text,
                confidence=round(math.exp(likeliest[frames].mean()), 3),
            )
            for text, frames, _ in spelled
        ]

    def _logits(
        self, groups: Sequence[tuple[int, Sequence[Waveform]]], augment: FeatureAugmentation | None
    ) -> list[Tensor]:
        """One pass of the transformer over groups of clips, each with its length in samples."""
        model, device = self.model, self.model.device
        features = [self._features(clips, samples, augment) for samples, clips in groups]
        longest = max(group.shape[-1] for group in features)
        padded = torch.cat([functional.pad(f, (0, longest - f.shape[-1])) for f in features])
        lengths = torch.tensor([samples for samples, clips in groups for _ in clips])
        mask = None
        if len(groups) > 1:
            mask = upload(torch.arange(int(lengths.max())) < lengths[:, None], device).long()
        # The model takes no features, so its convolutions get a stand-in and are overruled.
        with model.base_model.feature_extractor.register_forward_hook(lambda *_: padded):
            logits = model(torch.zeros(1, MIN_SAMPLES, device=device), mask).logits
        frames = model._get_feat_extract_output_lengths(lengths).tolist()
        return [clip[:own] for clip, own in zip(logits, frames, strict=True)]

    def _features(
        self, clips: Sequence[Waveform], samples: int, augment: FeatureAugmentation | None
    ) -> Tensor:
        padded = torch.zeros(len(clips), samples)
        for row, clip in zip(padded, clips, strict=True):
            if self._extractor.do_normalize and len(clip):
                clip = (clip - clip.mean()) / np.sqrt(clip.var() + 1e-7)
            row[: len(clip)] = torch.from_numpy(clip)
        features: Tensor = self.model.base_model.feature_extractor(
            upload(padded, self.model.device)
        )
        frames = [len(clip) // self._frame_samples for clip in clips]
        return augment(features, frames) if augment else features

    def _replace_head(self, vocabulary: CtcVocabulary) -> None:
        self.vocabulary, self.has_vocabulary, self.new_modules = vocabulary, True, ("lm_head",)
        self.model.lm_head = nn.Linear(self.model.lm_head.in_features, vocabulary.size)
        for parameter in self.model.lm_head.parameters():
            nn.init.zeros_(parameter)  # the same in every process, whatever its random state
        self.model.config.update({"vocab_size": vocabulary.size, "pad_token_id": vocabulary.blank})


def _likeliest(encoded: Sequence[Tensor]) -> list[list[int]]:
    """Each clip's likeliest token at each frame, fetched from the device in one go."""
    if not encoded:
        return []
    token_ids = torch.cat([logits.argmax(dim=-1) for logits in encoded]).cpu()
    return [own.tolist() for own in token_ids.split([len(logits) for logits in encoded])]


def _load(folder: Path, name: str) -> tuple[Any, Any, bool]:
    """The model, its feature extractor, and whether the checkpoint has weights for the head."""
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config.model_type not in CTC_MODEL_TYPES:
            raise ValueError(f"it is a {config.model_type} model.")
        # Layer drop leaves DDP waiting for gradients. The model's own masking crashes on short
        # clips, and its mask embedding is missing from some checkpoints: eartune masks instead.
        config.update({"layerdrop": 0.0, "mask_time_prob": 0.0, "mask_feature_prob": 0.0})
        config.attention_dropout = 0.0  # with it, a CPU keeps every layer's frames² scores
        model, missing = load_pretrained(
            AutoModelForCTC, folder, may_lack="lm_head.", config=config
        )
        return model, Wav2Vec2FeatureExtractor.from_pretrained(folder), not missing
    except (OSError, ValueError) as error:
        raise EartuneError(
            f"model.name={name} can't be loaded as a CTC model: {str(error).splitlines()[0]} "
            f"Give a hub name or a folder of one of these kinds: {', '.join(CTC_MODEL_TYPES)}."
        ) from error
