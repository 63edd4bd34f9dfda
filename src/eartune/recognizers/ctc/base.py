"""What CTC models share: the vocabulary and its head, the loss, and greedy decoding."""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoFeatureExtractor, AutoModelForCTC

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.devices import upload
from eartune.errors import EartuneError
from eartune.recognizers.base import BaseRecognizer
from eartune.recognizers.ctc.terms import TermCorrector
from eartune.recognizers.ctc.vocabulary import CtcVocabulary, SpelledWord, join_words
from eartune.recognizers.families import CTC_LIMITS
from eartune.recognizers.model_files import ModelFiles
from eartune.recognizers.pretrained import load_pretrained
from eartune.recognizers.protocol import (
    FeatureAugmentation,
    Guide,
    Label,
    Segment,
    TokenLoss,
    Transcript,
    Waveform,
    Word,
    WordedSegment,
)

log = logging.getLogger(__name__)

VOCABULARIES = ("auto", "checkpoint", "corpus")
MIN_SAMPLES = SAMPLE_RATE_HZ // 10  # the convolutions fail on much less
MAX_PASS_SECONDS = 120.0  # of padded audio, to bound the memory of decoding
SEGMENT_PAUSE_SECONDS = 0.4
MAX_SEGMENT_SECONDS = 7.0
LETTERS_SHOWN = 20


class BaseCtcRecognizer(BaseRecognizer[list[Tensor]]):
    """A CTC model whose checkpoint brings its feature extractor. A clip is encoded as its logits.

    A subclass sets `family` and `projections`, and writes `frame_seconds` and `count_frames`.

    Args:
        name: A hub name or a folder.
        revision: The hub's branch, tag or commit.
        vocabulary: The `checkpoint`'s, one made from the `corpus`, or `auto`: its own, if any.
        bucket_seconds: A training batch has clips whose lengths round up to one multiple of this.
        gradient_checkpointing: Whether to compute activations again rather than keep them.
        add_letters: Whether the head gains the corpus's letters that the checkpoint lacks. If not,
            they are cut from the labels.
    """

    head_name: ClassVar[str] = "lm_head"
    vocabulary_class: ClassVar[type[CtcVocabulary]] = CtcVocabulary
    masks_padding = True  # if the model can't, clips are decoded one by one
    limits = CTC_LIMITS
    passage_seconds = 20.0
    takes_beams = False
    prefers_lower_case = True
    trains_on_mps = False  # torch has no CTC loss there
    vocabulary: CtcVocabulary
    _terms: TermCorrector | None = None
    _has_warned_of_length = False

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        vocabulary: str = "auto",
        bucket_seconds: float = 0.5,
        gradient_checkpointing: bool = False,
        add_letters: bool = True,
    ) -> None:
        if vocabulary not in VOCABULARIES:
            raise EartuneError(
                f"model.vocabulary={vocabulary} is not one of {', '.join(VOCABULARIES)}."
            )
        super().__init__(name, revision, bucket_seconds, gradient_checkpointing)
        self._adds_letters = add_letters
        file_name = self.vocabulary_class.file_name
        self.has_vocabulary = vocabulary != "corpus" and (self._folder / file_name).exists()
        if self.has_vocabulary:
            self.vocabulary = self.read_vocabulary(self._folder)
            if not self.has_head:
                self._replace_head(self.vocabulary)
            elif self.vocabulary.highest_written_id >= self.model.config.vocab_size:
                raise EartuneError(
                    f"{name}'s {file_name} has more tokens than its head, so they are not of one "
                    "model. Restore it, or set model.vocabulary=corpus."
                )
        elif vocabulary == "checkpoint":
            raise EartuneError(f"{name} has no vocabulary. Set model.vocabulary=corpus.")

    @property
    @abstractmethod
    def frame_seconds(self) -> float:
        """The time from one row of logits to the next."""

    @abstractmethod
    def count_frames(self, input_lengths: Tensor) -> Tensor:
        """How many rows of logits the model gives for inputs of these lengths."""

    @property
    def pretrained_part(self) -> nn.Module:
        """All but the head, which may be missing from the checkpoint."""
        children = self.model.named_children()
        return nn.ModuleList(child for name, child in children if name != self.head_name)

    def load(self, files: ModelFiles) -> tuple[Any, Any]:
        config = AutoConfig.from_pretrained(files.folder, trust_remote_code=False)
        config.vocab_size = config.vocab_size or 1  # one that was never fine-tuned may have none
        encoder = getattr(config, "encoder_config", config)
        # Layer drop leaves DDP waiting for gradients. The model's own masking crashes on short
        # clips, and its mask embedding is missing from some checkpoints: eartune masks instead.
        # With attention dropout, a CPU keeps every layer's frames² scores.
        for key in ("layerdrop", "mask_time_prob", "mask_feature_prob", "attention_dropout"):
            if hasattr(encoder, key):
                setattr(encoder, key, 0.0)
        model, missing = load_pretrained(
            AutoModelForCTC, files, may_lack=f"{self.head_name}.", config=config
        )
        self.has_head, self._folder = not missing, files.folder
        return model, AutoFeatureExtractor.from_pretrained(files.folder, trust_remote_code=False)

    def read_vocabulary(self, folder: Path) -> CtcVocabulary:
        """The checkpoint's own."""
        return self.vocabulary_class.load(folder)

    def make_head(self, width: int, tokens: int) -> nn.Module:
        return nn.Linear(width, tokens)

    def check_can_write(self) -> None:
        if not (self.has_vocabulary and self.has_head):
            lacks = "head" if self.has_vocabulary else "vocabulary"
            raise EartuneError(f"{self.name} has no {lacks}, so it can't write: train it first.")

    def meet_labels(self, texts: Iterable[str]) -> None:
        if self.has_vocabulary:
            if not self.has_head:
                log.info(f"{self.name} has a vocabulary but no head, so a new one is trained.")
            if self._adds_letters and (letters := self.vocabulary.lacking_letters(texts)):
                self._replace_head(self.vocabulary.extended(letters, self.model.config.vocab_size))
                shown = " ".join(letters[:LETTERS_SHOWN]) + " ..." * (len(letters) > LETTERS_SHOWN)
                log.info(f"The head gains the letters that {self.name} lacks: {shown}")
        else:
            self._replace_head(self.vocabulary_class.of_texts(texts))
            log.info(
                f"Training a new head for {self.vocabulary.size} tokens that spell the corpus. "
                "It will write nothing at first."
            )

    def load_vocabulary(self, adapter_folder: Path) -> None:
        if (adapter_folder / self.vocabulary_class.file_name).exists():
            self._replace_head(self.vocabulary_class.load(adapter_folder))
            self.has_head = True  # the adapter's, once that is attached

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        augment: FeatureAugmentation | None = None,
    ) -> list[Tensor]:
        """Each clip's logits. Its features are made alone, and what pads them is masked."""
        logits: list[Tensor] = []
        for rows in self._passes(waveforms):
            made = (self._features(waveforms[row], row, augment) for row in rows)
            features, masks = zip(*made, strict=True)
            mask = pad_sequence(list(masks), batch_first=True)
            inputs = (pad_sequence(list(features), batch_first=True).to(self.model.dtype), mask)
            with self.precision():
                padded = self.model(*(upload(t, self.model.device) for t in inputs)).logits
            frames = self.count_frames(mask.sum(dim=-1)).tolist()
            logits += [clip[:own] for clip, own in zip(padded, frames, strict=True)]
        return logits

    def loss(
        self, encoded: list[Tensor], labels: Sequence[Label | None], label_smoothing: float = 0.0
    ) -> TokenLoss:
        taught, guided = [encoded[0][:0]], list[Tensor]()
        aligned, targets, correct = list[Tensor](), list[list[int]](), 0
        for logits, label, frame_ids in zip(encoded, labels, _likeliest(encoded), strict=True):
            (guided if isinstance(label, Guide) else taught).append(logits)
            if isinstance(label, Guide) or not isinstance(label, str):
                continue
            own = self.vocabulary.targets(label)
            if len(own) + sum(a == b for a, b in pairwise(own)) > len(logits):
                self._warn_of_length(label)
                continue  # no alignment exists, and the loss would be infinite
            aligned.append(logits)
            targets.append(own)
            heard = self.vocabulary.collapse(frame_ids)
            correct += max(len(own) - Levenshtein.distance(own, heard), 0)
        if aligned:
            total = _ctc_loss(aligned, targets, self.vocabulary.blank, label_smoothing)
        else:
            total = encoded[0].float().sum() * 0  # in the graph even so
        tokens = sum(map(len, targets))
        return TokenLoss(total, tokens, torch.full_like(total, correct), torch.cat(taught), guided)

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
        self.processor.save_pretrained(folder)
        self.vocabulary.tokenizer.save_pretrained(folder)

    def _spell(self, encoded: Sequence[Tensor]) -> list[list[SpelledWord]]:
        spelled = [self.vocabulary.words(frame_ids) for frame_ids in _likeliest(encoded)]
        return list(map(self._terms.corrected, spelled, encoded)) if self._terms else spelled

    def _timed(self, spelled: Sequence[SpelledWord], logits: Tensor) -> list[Word]:
        likeliest = logits.float().log_softmax(dim=-1).amax(dim=-1).cpu()
        return [
            Word(
                start=frames[0] * self.frame_seconds,
                end=(frames[-1] + 1) * self.frame_seconds,
                text=text,
                confidence=round(math.exp(likeliest[frames].mean()), 3),
            )
            for text, frames, _ in spelled
        ]

    def _passes(self, waveforms: Sequence[Waveform]) -> Iterator[range]:
        """The rows that go through the model together. A step keeps every pass anyway."""
        longest_seconds = max([MIN_SAMPLES, *map(len, waveforms)]) / SAMPLE_RATE_HZ
        fitting = int(MAX_PASS_SECONDS / longest_seconds) if self.masks_padding else 1
        size = max(len(waveforms) if self.model.training else fitting, 1)
        rows = range(len(waveforms))
        return (rows[start : start + size] for start in rows[::size])

    def _features(
        self, clip: Waveform, row: int, augment: FeatureAugmentation | None
    ) -> tuple[Tensor, Tensor]:
        """A row for each frame, and the mask of those that count."""
        audio = np.pad(clip, (0, max(MIN_SAMPLES - len(clip), 0)))
        with torch.autocast("cpu", enabled=False):  # half precision loses the quiet bands
            made = self.processor(
                audio, sampling_rate=SAMPLE_RATE_HZ, return_tensors="pt", return_attention_mask=True
            )
        features = made.input_features[0]
        if augment:  # a row may hold several frames of mel bins, end to end
            by_bin = features.reshape(1, -1, self.processor.feature_size).mT
            features = augment(by_bin, [by_bin.shape[-1]], [row]).mT.reshape_as(features)
        return features, made.attention_mask[0]

    def _warn_of_length(self, label: str) -> None:
        if self.model.training and not self._has_warned_of_length:
            self._has_warned_of_length = True
            log.warning(
                f"A label has more tokens than its clip has frames, so it teaches nothing: "
                f"{label[:80]!r}. Any others like it are skipped too. Check that such "
                "transcripts belong to their audio."
            )

    def _replace_head(self, vocabulary: CtcVocabulary) -> None:
        """A vocabulary that only adds letters keeps what the head knows. Any other starts blank."""
        old = getattr(self.model, self.head_name)
        head = self.make_head(old.weight.shape[1], vocabulary.size)
        grows = self.has_vocabulary and self.has_head and vocabulary.extends(self.vocabulary)
        for name, parameter in head.named_parameters():
            nn.init.zeros_(parameter)  # the same in every process, whatever its random state
            if grows:
                # The mean of the rows is never the likeliest, so it writes just what it did.
                known = getattr(old, name).data
                parameter.data[: len(known)], parameter.data[len(known) :] = known, known.mean(0)
        setattr(self.model, self.head_name, head)
        self.vocabulary, self.has_vocabulary = vocabulary, True
        self.new_modules, self.has_blank_head = (self.head_name,), not grows
        self.model.config.update({"vocab_size": vocabulary.size, "pad_token_id": vocabulary.blank})


def _ctc_loss(
    logits: list[Tensor], targets: list[list[int]], blank: int, label_smoothing: float
) -> Tensor:
    """The summed loss of these clips, in one call."""
    log_probabilities = pad_sequence(logits).float().log_softmax(dim=-1)
    device, frames, tokens = logits[0].device, list(map(len, logits)), list(map(len, targets))
    token_ids = upload(torch.tensor([*chain(*targets)], dtype=torch.long), device)
    lengths = torch.tensor(frames), torch.tensor(tokens)
    total = functional.ctc_loss(log_probabilities, token_ids, *lengths, blank, reduction="sum")
    if not label_smoothing:
        return total
    shares = (np.arange(max(frames))[:, None] < frames) * np.divide(tokens, frames)
    uniform = -(log_probabilities.mean(dim=-1) * upload(shares.astype(np.float32), device)).sum()
    return torch.lerp(total, uniform, label_smoothing)


def _likeliest(encoded: Sequence[Tensor]) -> list[list[int]]:
    """Each clip's likeliest token at each frame, fetched from the device in one go."""
    if not encoded:
        return []
    token_ids = torch.cat([logits.argmax(dim=-1) for logits in encoded]).cpu()
    return [own.tolist() for own in token_ids.split([len(logits) for logits in encoded])]
