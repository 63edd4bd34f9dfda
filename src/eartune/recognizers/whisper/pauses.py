"""Cutting Whisper's segments, which often run through several sentences, at pauses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from eartune.audio import SAMPLE_RATE_HZ
from eartune.pauses import Pause, find_pauses
from eartune.recognizers.protocol import Segment, Waveform, WordedSegment
from eartune.recognizers.whisper.tokens import SECONDS_PER_TIMESTAMP, WhisperTokens
from eartune.recognizers.whisper.words import place_words, weigh_tokens

if TYPE_CHECKING:
    from eartune.recognizers.whisper import WhisperRecognizer


def cut_passage(
    whisper: "WhisperRecognizer",
    segments: Sequence[Segment],
    passage: Waveform,
    language: str,
    with_words: bool = False,
) -> list[Segment]:
    """The passage's segments, each cut wherever the speaker pauses between two of its words."""
    windows: list[list[Segment]] = []
    for segment in segments:
        if windows and _fit_one_window(whisper, [*windows[-1], segment]):
            windows[-1].append(segment)
        else:
            windows.append([segment])
    pauses = find_pauses(passage)
    return [
        part
        for window in windows
        for part in _cut_window(whisper, window, passage, language, pauses, with_words)
    ]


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
    with_words: bool,
) -> list[Segment]:
    """Encode the segments' audio once more, to see where the decoder listens for each token."""
    has_pause = any(s.start < a and b < s.end for s in segments for a, b in pauses)
    is_cut = has_pause and _fit_one_window(whisper, segments)
    if not (is_cut or with_words):
        return segments
    start, end, tokens = segments[0].start, segments[-1].end, whisper.tokens
    audio = passage[round(start * SAMPLE_RATE_HZ) : round(end * SAMPLE_RATE_HZ)]
    (encoded,) = whisper.encode(
        [audio[: whisper.window.max_samples]], [language], stock_window=True
    )
    prompt = encoded.prompts[0]
    spoken = [tokens.spoken(s.text)[: whisper.limits.max_tokens - len(prompt)] for s in segments]
    token_ids = [token_id for ids in spoken for token_id in ids]
    evidence = weigh_tokens(whisper.model, prompt, token_ids, encoded.encoder_states)
    parts: list[Segment] = []
    done = 0
    for segment, ids in zip(segments, spoken, strict=True):
        own = evidence.rows(done, done := done + len(ids))
        cuts = cut_at_pauses(segment, tokens, own.attention, start, pauses) if is_cut else [segment]
        first = 0
        for part in cuts:
            if with_words:
                tokenize = tokens.continuing if first else tokens.spoken
                last = first + len(tokenize(part.text)) if part is not cuts[-1] else len(ids)
                span = part.start, part.end
                words = place_words(
                    tokens, ids[first:last], own.rows(first, last), span, start, pauses
                )
                part, first = WordedSegment(*span, part.text, words), last
            parts.append(part)
    return parts
