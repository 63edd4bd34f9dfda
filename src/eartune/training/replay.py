"""Replay: general speech joins the steps, and on it the model is held to its base model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eartune.batching.clip_set import Clip
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.protocol import Guide, Transcript

LIKELIEST_TOKENS = 32  # the others count as one
LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class BasePredictions:
    """What the base model expects at each token or frame of one clip."""

    token_ids: Tensor  # row, rank
    log_probabilities: Tensor  # of those tokens and, last, of all the others together

    @classmethod
    def of(cls, logits: Tensor) -> "BasePredictions":
        token_ids = logits.topk(min(LIKELIEST_TOKENS, logits.shape[-1] - 1)).indices
        return cls(token_ids, _log_probabilities(logits, token_ids))

    def divergence(self, logits: Tensor) -> Tensor:
        """The Kullback-Leibler divergence of `logits` from these, in nats a row."""
        gaps = self.log_probabilities - _log_probabilities(logits, self.token_ids)
        return (self.log_probabilities.exp() * gaps).sum() / len(gaps)


class Replay:
    """Picks each step's general clips, and gives their loss.

    Args:
        root: A folder of audio. By default, the synthetic speech that ships with eartune.
        share: Replayed clips for each training clip.
        weight: How many training clips a replayed one counts as.
        max_clips: How many different clips are replayed. The base model decodes each once.
    """

    def __init__(
        self,
        root: str | None = None,
        share: float = 0.125,
        weight: float = 8.0,
        max_clips: int = 200,
    ) -> None:
        self.root = None if root is None else Path(str(root)).expanduser()
        self.share, self.weight, self.max_clips = share, weight, int(max_clips)
        self.clips: list[Clip] = []  # each with the base model's transcript as its guide
        self._expected: dict[str, BasePredictions] = {}

    def may_replay(self, audio: str) -> bool:
        """Whether a file is among those that it draws on."""
        return bool(self.root and Path(audio).resolve().is_relative_to(self.root.resolve()))

    @torch.no_grad()
    def learn(self, base: BaseRecognizer[Any], clips: Sequence[Clip]) -> None:
        """Record the base model's predictions on these clips, and replay them from now on."""
        encoded = base.encode([c.waveform for c in clips], [c.language for c in clips])
        guides = [_guide(transcript, base) for transcript in base.transcribe(encoded)]
        # A family that knows no guides gives no logits for them, and so gets no replay.
        by_clip = zip(clips, guides, base.loss(encoded, guides).guided_logits, strict=False)
        for clip, guide, logits in by_clip:
            self.clips.append(replace(clip, label=guide))
            self._expected[clip.utterance.id] = BasePredictions.of(logits)

    def draw(self, training_clips: int, *position: int) -> list[Clip]:
        """The clips that join a batch, which depend on its size and `position` alone."""
        random = np.random.default_rng(position)
        count = min(int(self.share * training_clips + random.random()), len(self.clips))
        return [self.clips[i] for i in random.choice(len(self.clips), count, replace=False)]

    def loss(self, clips: Sequence[Clip], logits: Sequence[Tensor]) -> Tensor:
        """Each clip's mean divergence from the base model, summed and weighted."""
        divergences = [
            self._expected[clip.utterance.id].divergence(own)
            for clip, own in zip(clips, logits, strict=True)
        ]
        return self.weight * torch.stack(divergences).sum()


def _guide(transcript: Transcript, base: BaseRecognizer[Any]) -> Guide:
    """Any text will do, since only the predictions along it are taught. So a loop is cut short."""
    text = transcript.text[: len(transcript.text) // 3] if transcript.runaway else transcript.text
    while text and base.limits.count_tokens(text) > base.limits.max_tokens:
        text = text[: len(text) // 2]
    return Guide(text)


def _log_probabilities(logits: Tensor, token_ids: Tensor) -> Tensor:
    logits = logits.float()
    own = logits.gather(-1, token_ids) - logits.logsumexp(dim=-1, keepdim=True)
    others = (1 - own.exp().sum(dim=-1, keepdim=True)).clamp(min=LEAST_PROBABILITY)
    return torch.cat([own, others.log()], dim=-1)
