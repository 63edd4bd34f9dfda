"""How far a model at its cached window is from itself at the full one, and how to close the gap."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from eartune.audio.decoding import SAMPLE_RATE_HZ, load_audio
from eartune.general_speech import REPLAYED_FOLDER
from eartune.recognizers.base import BaseRecognizer
from eartune.recognizers.protocol import Guide, Waveform

END_POSITIONS_TRIED = (0, 32, 64, 128, 256, 512)
MAX_GAP_NATS = 0.03  # a token, on the clips here; turbo's gap on real speech is up to twice theirs
MEASURED_CLIPS = 4


@torch.no_grad()
def least_end_positions(
    whisper: BaseRecognizer[Any], use: Callable[[int], None], full_positions: int
) -> int:
    """The fewest of the window's last positions with which the model's gap is small, or all.

    `use` gives the model a number to try. The clips are the same for every run, so that the answer
    depends on the model alone, and the texts are the model's own.
    """
    clips = [clip[: round(whisper.limits.max_seconds * SAMPLE_RATE_HZ)] for clip in _clips()]
    at_full_window = whisper.encode_at_full_window(clips, ["en"] * len(clips))
    texts = [heard.text for heard in whisper.transcribe(at_full_window)]
    expected = predictions(whisper, at_full_window, texts)
    for end_positions in END_POSITIONS_TRIED:
        use(end_positions)
        cached = predictions(whisper, whisper.encode(clips, ["en"] * len(clips)), texts)
        if gap_nats(cached, expected) <= MAX_GAP_NATS:
            return end_positions
    return full_positions


def predictions(whisper: BaseRecognizer[Any], encoded: Any, texts: Sequence[str]) -> Tensor:
    """Log probabilities, in a row for each token of the texts. A family's `loss` may give none."""
    logits = whisper.loss(encoded, list(map(Guide, texts))).guided_logits
    return torch.cat(list(logits) or [torch.zeros(0, 1)]).log_softmax(dim=-1)


def gap_nats(cached: Tensor, expected: Tensor) -> float:
    """The Kullback-Leibler divergence between two `predictions`, in nats a token."""
    return float((expected.exp() * (expected - cached)).sum()) / max(len(expected), 1)


@functools.cache
def _clips() -> list[Waveform]:
    return list(map(load_audio, sorted((REPLAYED_FOLDER / "en").iterdir())[:MEASURED_CLIPS]))
