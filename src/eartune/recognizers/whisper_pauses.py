"""Cutting Whisper's segments, which often run through several sentences, at pauses."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from eartune.audio import SAMPLE_RATE_HZ
from eartune.recognizers.protocol import Segment, Waveform
from eartune.recognizers.whisper_tokens import SECONDS_PER_TIMESTAMP, WhisperTokens
from eartune.recognizers.window import SAMPLES_PER_POSITION

if TYPE_CHECKING:
    from eartune.recognizers.whisper import WhisperRecognizer

MIN_PAUSE_SECONDS = 0.3
PAUSE_MARGIN_SECONDS = 0.1  # soft sounds at a word's edge count as quiet
QUIET_SHARE_OF_RANGE = 0.5  # in decibels, from the noise floor up to loud speech

Pause = tuple[float, float]  # seconds


def cut_passage(
    whisper: "WhisperRecognizer", segments: Sequence[Segment], passage: Waveform, language: str
) -> list[Segment]:
    """The passage's segments, each cut wherever the speaker pauses between two of its words."""
    windows: list[list[Segment]] = []
    for segment in segments:
        if windows and _fit_one_window(whisper, [*windows[-1], segment]):
            windows[-1].append(segment)
        else:
            windows.append([segment])
    pauses = find_pauses(passage)
    return [part for w in windows for part in _cut_window(whisper, w, passage, language, pauses)]


def find_pauses(audio: Waveform) -> list[Pause]:
    whole_frames = len(audio) // SAMPLES_PER_POSITION
    if not whole_frames:
        return []
    frames = audio[: whole_frames * SAMPLES_PER_POSITION].reshape(whole_frames, -1)
    decibels = 10 * np.log10(frames.var(axis=1) + 1e-8)
    floor, loud = np.quantile(decibels, [0.05, 0.95])
    pauses, start = [], 0.0
    for is_quiet, run in groupby(decibels < floor + QUIET_SHARE_OF_RANGE * (loud - floor)):
        end = start + len(list(run)) * SECONDS_PER_TIMESTAMP
        if is_quiet and end - start >= MIN_PAUSE_SECONDS:
            pauses.append((start + PAUSE_MARGIN_SECONDS, end - PAUSE_MARGIN_SECONDS))
        start = end
    return pauses


def decode_between_pauses(
    whisper: "WhisperRecognizer", passage: Waveform, language: str
) -> list[Segment]:
    """Segments without Whisper's timestamps: as long as fit its window, and cut in pauses."""
    total, longest = len(passage) / SAMPLE_RATE_HZ, whisper.limits.max_seconds
    cuts = [(start + end) / 2 for start, end in find_pauses(passage)] + [total]
    segments, start = [], 0.0
    while start < total:
        end = max((cut for cut in cuts if start < cut <= start + longest), default=start + longest)
        audio = passage[round(start * SAMPLE_RATE_HZ) : round(end * SAMPLE_RATE_HZ)]
        (heard,) = whisper.transcribe(whisper.encode([audio], [language], stock_window=True))
        if heard.text:
            segments.append(Segment(start, end, heard.text))
        start = end
    return segments


def upper_half_heads(config: Any) -> list[list[int]]:
    """Each as a layer and a head. They mostly follow the audio, if a checkpoint names none."""
    layers = range(config.decoder_layers // 2, config.decoder_layers)
    return [[layer, head] for layer in layers for head in range(config.decoder_attention_heads)]


def attention_to_audio(
    model: Any, prompt: Sequence[int], token_ids: Sequence[int], encoder_states: Tensor
) -> Tensor:
    """For each token, where in the window the decoder listened to write it: (tokens, frames)."""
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
        model.model.decoder(inputs, None, encoder_states, use_cache=False)
    weights = []
    for attention, (_, head) in zip(attentions, chosen, strict=True):
        queries = outputs[attention.q_proj][len(prompt) - 1 :, head]
        scores = queries @ outputs[attention.k_proj][:, head].T * attention.scaling
        weights.append(scores.softmax(dim=-1))
    return torch.stack(weights).mean(dim=0)


def cut_at_pauses(
    segment: Segment,
    tokens: WhisperTokens,
    attention: Tensor,
    window_start: float,
    pauses: Sequence[Pause],
) -> list[Segment]:
    """`attention` has a row for each of the segment's tokens."""
    token_ids = tokens.spoken(segment.text)

    def frame(seconds: float) -> int:
        return round((seconds - window_start) / SECONDS_PER_TIMESTAMP)

    edges = [*tokens.word_starts(token_ids), len(token_ids)]
    parts, first, start = [], 0, segment.start
    for pause_start, pause_end in pauses:
        if not (start < pause_start and pause_end < segment.end):
            continue
        before = attention[:, frame(segment.start) : frame(pause_start)].sum(dim=1)
        after = attention[:, frame(pause_end) : frame(segment.end)].sum(dim=1)
        # The cut that puts the most attention on its own side of the pause.
        gains = [0.0, *(before - after).cumsum(dim=0).tolist()]
        cut = max((edge for edge in edges if edge >= first), key=gains.__getitem__)
        if first < cut < len(token_ids):
            parts.append(Segment(start, pause_start, tokens.text(token_ids[first:cut])))
            first, start = cut, pause_end
    last = Segment(start, segment.end, tokens.text(token_ids[first:]))
    return [*parts, last] if parts else [segment]


def _fit_one_window(whisper: "WhisperRecognizer", segments: Sequence[Segment]) -> bool:
    tokens = whisper.tokens.count(" ".join(segment.text for segment in segments))
    seconds = segments[-1].end - segments[0].start
    return seconds <= whisper.limits.max_seconds and tokens <= whisper.limits.max_tokens


def _cut_window(
    whisper: "WhisperRecognizer",
    segments: list[Segment],
    passage: Waveform,
    language: str,
    pauses: Sequence[Pause],
) -> list[Segment]:
    """Encode the segments' audio once more, to see where the decoder listens for each token."""
    has_pause = any(s.start < a and b < s.end for s in segments for a, b in pauses)
    if not (has_pause and _fit_one_window(whisper, segments)):
        return segments
    start, end = segments[0].start, segments[-1].end
    audio = passage[round(start * SAMPLE_RATE_HZ) : round(end * SAMPLE_RATE_HZ)]
    (encoded,) = whisper.encode(
        [audio[: whisper.window.max_samples]], [language], stock_window=True
    )
    spoken = [whisper.tokens.spoken(segment.text) for segment in segments]
    token_ids = [token_id for ids in spoken for token_id in ids]
    attention = attention_to_audio(
        whisper.model, encoded.prompts[0], token_ids, encoded.encoder_states
    )
    return [
        part
        for segment, rows in zip(segments, attention.split([*map(len, spoken)]), strict=True)
        for part in cut_at_pauses(segment, whisper.tokens, rows, start, pauses)
    ]
