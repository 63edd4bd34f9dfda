"""Decoding again the clips on which a model loops.

A loop feeds on the text before it, so the clip is cut in two at a pause, and each half starts
afresh. Unlike sampling at a higher temperature, that needs nothing of a family, gives the same text
every time, and also mends a clip that has more tokens than the model can write.
"""

from collections.abc import Callable
from dataclasses import replace

import regex
import torch

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.audio.pauses import middle_pause_seconds
from eartune.recognizers.protocol import Transcript, Waveform

MAX_HALVINGS = 2
MIN_HALVED_SECONDS = 2.0
MIN_LOOP_CHARACTERS = 48  # people do say "no, no, no, no" and "zero zero zero zero"
_REPEATS = regex.compile(r"(.{1,120}?)\1{3,}", regex.DOTALL)

Decode = Callable[[list[Waveform]], list[Transcript]]


@torch.no_grad()
def decode_with_fallback(decode: Decode, clips: list[Waveform]) -> list[Transcript]:
    return [mend_loops(decode, *pair) for pair in zip(clips, decode(clips), strict=True)]


def mend_loops(
    decode: Decode, clip: Waveform, heard: Transcript, halvings: int = MAX_HALVINGS
) -> Transcript:
    """`heard`, unless it loops. If even a part loops, it stays a `runaway`, less its repeats."""
    if not (heard.runaway or _loop_in(heard.text)):
        return heard
    if not halvings or len(clip) < MIN_HALVED_SECONDS * SAMPLE_RATE_HZ:
        return _without_repeats(heard) if heard.runaway else heard
    cut_seconds = middle_pause_seconds(clip)
    halves = [clip[: (cut := round(cut_seconds * SAMPLE_RATE_HZ))], clip[cut:]]
    first, second = (
        mend_loops(decode, half, own, halvings - 1)
        for half, own in zip(halves, decode(halves), strict=True)
    )
    return Transcript(
        f"{first.text} {second.text}".strip(),
        first.runaway or second.runaway,
        [*first.words, *second.moved(cut_seconds).words],
    )


def _loop_in(text: str) -> regex.Match[str] | None:
    matches = _REPEATS.finditer(text)
    return next((match for match in matches if len(match[0]) >= MIN_LOOP_CHARACTERS), None)


def _without_repeats(heard: Transcript) -> Transcript:
    """Up to the end of the word in which its loop's first turn ends."""
    if not (loop := _loop_in(heard.text)):
        return heard
    end = loop.end(1)
    if " " in loop[1].strip(" ") + loop[1][:1]:  # a turn of whole words may have been met mid-word
        end = heard.text.index(" ", end - 1)
    text = heard.text[:end].strip()
    words = [w for w, at in zip(heard.words, heard.word_places(), strict=True) if at < len(text)]
    return replace(heard, text=text, words=words)
