"""What CTC models share: the vocabulary and its head, the loss, and decoding."""

import logging
import math
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor, AutoModelForCTC

from eartune.devices import upload
from eartune.errors import EartuneError
from eartune.recognizers.ctc.beam_search import USUAL_BEAMS, best_path
from eartune.recognizers.ctc.vocabulary import CtcVocabulary, join_words
from eartune.recognizers.families import CTC_LIMITS
from eartune.recognizers.frames import FrameRecognizer, config_for_training, list_letters
from eartune.recognizers.model_files import ModelFiles
from eartune.recognizers.pretrained import load_pretrained
from eartune.recognizers.protocol import (
    Guide,
    Label,
    TokenLoss,
    Transcript,
    Waveform,
    Word,
)

log = logging.getLogger(__name__)

VOCABULARIES = ("auto", "checkpoint", "corpus")


class BaseCtcRecognizer(FrameRecognizer):
    """A CTC model. A clip is encoded as its logits, with a row for each frame.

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
    limits = CTC_LIMITS
    # More than a greedy decoder's, since a beam search can give up a word that it has begun.
    term_bonus, usual_lm_weight = 0.7, 0.5
    prefers_lower_case = True
    vocabulary: CtcVocabulary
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
    def pretrained_part(self) -> nn.Module:
        """All but the head, which may be missing from the checkpoint."""
        children = self.model.named_children()
        return nn.ModuleList(child for name, child in children if name != self.head_name)

    def load(self, files: ModelFiles) -> tuple[Any, Any]:
        config = config_for_training(files)
        config.vocab_size = config.vocab_size or 1  # one that was never fine-tuned may have none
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
                shown = list_letters(letters)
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

    def frames_of(self, features: Tensor, mask: Tensor) -> Tensor:
        logits: Tensor = self.model(features, mask).logits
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
        spelled = map(self.vocabulary.words, self._paths(encoded))
        return [Transcript(join_words(words), runaway=False) for words in spelled]

    @torch.no_grad()
    def transcribe_words(self, clips: Sequence[Waveform], language: str) -> list[Transcript]:
        encoded = self.encode(clips, [language] * len(clips))
        return list(map(self._with_words, self._paths(encoded), encoded))

    def spellings_of(self, term: str) -> list[str]:
        """In the case and the letters that the vocabulary has."""
        frames = [(token_id, self.vocabulary.blank) for token_id in self.vocabulary.targets(term)]
        return [join_words(self.vocabulary.words(list(chain(*frames))))]

    def save_processor(self, folder: Path) -> None:
        self.processor.save_pretrained(folder)
        self.vocabulary.tokenizer.save_pretrained(folder)

    def _paths(self, encoded: Sequence[Tensor]) -> list[list[int]]:
        """Each clip's token at each frame."""
        if self.beams == 1 and not self.preference:
            return _likeliest(encoded)
        beams = self.beams if self.beams > 1 else USUAL_BEAMS
        return [best_path(own, self.vocabulary, self.preference, beams) for own in encoded]

    def _with_words(self, path: list[int], logits: Tensor) -> Transcript:
        spelled = self.vocabulary.words(path)
        chosen = logits.float().log_softmax(dim=-1).cpu()[range(len(path)), path]
        words = [
            Word(
                start=frames[0] * self.frame_seconds,
                end=(frames[-1] + 1) * self.frame_seconds,
                text=text,
                confidence=round(math.exp(chosen[frames].mean()), 3),
            )
            for text, frames, _ in spelled
        ]
        return Transcript(join_words(spelled), runaway=False, words=words)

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
