"""When Whisper heard each word, from where its decoder attends, and how sure it is of it."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eartune.audio.pauses import Pause
from eartune.recognizers.protocol import Word
from eartune.recognizers.whisper import stock
from eartune.recognizers.whisper.tokens import SECONDS_PER_TIMESTAMP, WhisperTokens
from eartune.recognizers.whisper.windows import WindowGroup


@dataclass(frozen=True)
class TokenEvidence:
    """A row for each token of a text."""

    attention: Tensor  # (tokens, frames): where the decoder listened to write it
    log_probabilities: Tensor


def weigh_tokens(
    model: Any,
    prompt: Sequence[int],
    token_ids: Sequence[int],
    group: WindowGroup,
    slot: int = 0,
) -> TokenEvidence:
    """Run the decoder over the known text of one of a group's clips."""
    (encoder_states, padding), positions = group.of_clip(slot), group.positions[slot]
    layers, heads = model.model.decoder.layers, model.config.decoder_attention_heads
    named = getattr(model.generation_config, "alignment_heads", None)
    chosen = named or upper_half_heads(model.config)
    outputs: dict[Any, Tensor] = {}

    def keep(projection: Any, _inputs: Any, output: Tensor) -> None:
        outputs[projection] = output[0].unflatten(-1, (heads, -1))

    attentions = [layers[layer].encoder_attn for layer, _ in chosen]
    with ExitStack() as hooks:
        for attention in set(attentions):
            hooks.enter_context(attention.q_proj.register_forward_hook(keep))
            hooks.enter_context(attention.k_proj.register_forward_hook(keep))
        inputs = torch.tensor([[*prompt, *token_ids[:-1]]], device=encoder_states.device)
        states = stock.decode(model.model.decoder, inputs, encoder_states, padding=padding)
    weights = []
    for attention, (_, head) in zip(attentions, chosen, strict=True):
        queries = outputs[attention.q_proj][len(prompt) - 1 :, head]
        scores = queries @ outputs[attention.k_proj][:positions, head].T * attention.scaling
        weights.append(scores.softmax(dim=-1))
    logits = model.proj_out(states[0, len(prompt) - 1 :]).float()
    chances = logits.log_softmax(dim=-1)[range(len(token_ids)), list(token_ids)]
    return TokenEvidence(torch.stack(weights).mean(dim=0).float().cpu(), chances.cpu())


def upper_half_heads(config: Any) -> list[list[int]]:
    """Each as a layer and a head. They mostly follow the audio, if a checkpoint names none."""
    layers = range(config.decoder_layers // 2, config.decoder_layers)
    return [[layer, head] for layer in layers for head in range(config.decoder_attention_heads)]


def place_words(
    tokens: WhisperTokens,
    token_ids: Sequence[int],
    evidence: TokenEvidence,
    clip_seconds: float,
    pauses: Sequence[Pause],
) -> list[Word]:
    """Share out the clip among the tokens' words, in order. No word begins or ends in a pause."""
    edges = list(pairwise([*tokens.word_edges(token_ids), len(token_ids)]))
    times = SECONDS_PER_TIMESTAMP * np.arange(evidence.attention.shape[1], dtype=np.float64)
    is_inside = times + SECONDS_PER_TIMESTAMP <= clip_seconds + 1e-6
    is_sound = is_inside.copy()
    for start, end in pauses:
        is_sound &= (times < start) | (end <= times)
    frames = np.flatnonzero(is_sound if is_sound.sum() >= len(edges) else is_inside)
    if len(frames) < len(edges):  # more words than could have been said
        spans = list(pairwise(np.linspace(0, clip_seconds, len(edges) + 1).tolist()))
    else:
        attention = evidence.attention.numpy()[:, frames]
        heard = np.stack([attention[first:last].sum(axis=0) for first, last in edges])
        spans = [
            _likeliest_stretch(times[frames[first:last]], row[first:last])
            for row, (first, last) in zip(heard, pairwise(_divide(heard)), strict=True)
        ]
    return [
        Word(
            *(round(start, 3), round(end, 3), tokens.text(token_ids[first:last])),
            confidence=round(math.exp(evidence.log_probabilities[first:last].mean()), 3),
        )
        for (first, last), (start, end) in zip(edges, spans, strict=True)
    ]


def _divide(heard: NDArray[np.float32]) -> list[int]:
    """The frames at which words change, such that each gets the most of its own attention."""
    words, frames = heard.shape
    # The root keeps one sharp peak from outweighing a whole word's worth of frames.
    gains = np.concatenate([np.zeros((words, 1)), np.sqrt(heard).cumsum(axis=1)], axis=1)
    best = np.full((words + 1, frames + 1), -np.inf)  # with so many words over so many frames
    best[0, 0] = 0
    for word in range(words):
        best[word + 1, 1:] = gains[word, 1:] + np.maximum.accumulate(best[word] - gains[word])[:-1]
    cuts = [frames]
    for word in reversed(range(words)):
        cuts.append(int((best[word] - gains[word])[: cuts[-1]].argmax()))
    return cuts[::-1]


def _likeliest_stretch(times: NDArray[np.float64], attention: NDArray[np.float32]) -> Pause:
    """If a pause divides the frames that a word got, it keeps those that drew most attention."""
    breaks = np.flatnonzero(np.diff(times) > 1.5 * SECONDS_PER_TIMESTAMP) + 1
    first, last = max(
        pairwise([0, *breaks, len(times)]), key=lambda p: attention[p[0] : p[1]].sum()
    )
    return float(times[first]), float(times[last - 1]) + SECONDS_PER_TIMESTAMP
