"""Cutting Whisper's segments, which often run through several sentences, at pauses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.audio.pauses import Pause, find_pauses
from eartune.corpora import ModelLimits
from eartune.recognizers.protocol import Segment, Waveform, WordedSegment
from eartune.recognizers.whisper.tokens import SECONDS_PER_TIMESTAMP, WhisperTokens
from eartune.recognizers.whisper.words import TokenEvidence, place_words


@dataclass(frozen=True)
class SegmentCutter:
    """Cuts segments wherever the speaker pauses between two of their words.

    `weigh` runs the model over some audio and its tokens, to see where it listens for each.
    """

    tokens: WhisperTokens
    limits: ModelLimits
    language: str
    weigh: Callable[[Waveform, list[int]], TokenEvidence]
    with_words: bool

    def cut_passage(self, segments: Sequence[Segment], passage: Waveform) -> list[Segment]:
        windows: list[list[Segment]] = []
        for segment in segments:
            if windows and self._fit_one_window([*windows[-1], segment]):
                windows[-1].append(segment)
            else:
                windows.append([segment])
        pauses = find_pauses(passage)
        return [part for window in windows for part in self._cut_window(window, passage, pauses)]

    def _fit_one_window(self, segments: Sequence[Segment]) -> bool:
        tokens = self.tokens.count(" ".join(segment.text for segment in segments))
        seconds = segments[-1].end - segments[0].start
        return seconds <= self.limits.max_seconds and tokens <= self.limits.max_tokens

    def _cut_window(
        self, segments: list[Segment], passage: Waveform, pauses: Sequence[Pause]
    ) -> list[Segment]:
        has_pause = any(s.start < a and b < s.end for s in segments for a, b in pauses)
        is_cut = has_pause and self._fit_one_window(segments)
        if not (is_cut or self.with_words):
            return segments
        start, end, tokens = segments[0].start, segments[-1].end, self.tokens
        audio = passage[round(start * SAMPLE_RATE_HZ) : round(end * SAMPLE_RATE_HZ)]
        room = self.limits.max_tokens - len(tokens.prompt(self.language))
        spoken = [tokens.spoken(segment.text)[:room] for segment in segments]
        evidence = self.weigh(audio, [token_id for ids in spoken for token_id in ids])
        parts: list[Segment] = []
        done = 0
        for segment, ids in zip(segments, spoken, strict=True):
            own = evidence.rows(done, done := done + len(ids))
            cuts = [segment]
            if is_cut:
                cuts = cut_at_pauses(segment, tokens, own.attention, start, pauses)
            first = 0
            for part in cuts:
                if self.with_words:
                    tokenize = tokens.continuing if first else tokens.spoken
                    last = first + len(tokenize(part.text)) if part is not cuts[-1] else len(ids)
                    span, rows = (part.start, part.end), own.rows(first, last)
                    words = place_words(tokens, ids[first:last], rows, span, start, pauses)
                    part, first = WordedSegment(*span, part.text, words), last
                parts.append(part)
        return parts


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
