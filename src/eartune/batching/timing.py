"""Training examples that keep a model's timestamps and its long-form decoding working.

A model tuned on lone, untimed clips learns that a window holds one sentence, and then skips the
rest of each 30 s of a recording.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.batching.clip_set import Clip
from eartune.batching.noises import make_noise
from eartune.corpora import ModelLimits
from eartune.errors import EartuneError
from eartune.recognizers.protocol import Segment


class Style(Enum):
    PLAIN = "plain"
    TIMED = "timed"  # each clip between timestamps
    JOINED = "joined"  # clips end to end, each between timestamps
    JOINED_UNTIMED = "joined, untimed"  # or decoding without timestamps stops after a sentence

    @property
    def is_joined(self) -> bool:
        return self in (Style.JOINED, Style.JOINED_UNTIMED)


@dataclass(frozen=True)
class TimingShares:
    """Shares of the training batches. One with `silence` gains a clip in which nobody speaks."""

    timed: float = 0.0
    joined: float = 0.0
    silence: float = 0.0
    noise: float = 0.0  # the share of those clips that are noises

    def __post_init__(self) -> None:
        shares = (self.timed, self.joined, self.silence)
        is_share = all(isinstance(share, int | float) and 0 <= share <= 1 for share in shares)
        if not is_share or self.timed + self.joined > 1:
            raise EartuneError(
                f"data.timed_share={self.timed}, data.joined_share={self.joined} and "
                f"data.silence_share={self.silence} must each be from 0 to 1, and the first two "
                "must not add up to more than 1."
            )

    def draw(self, random: np.random.Generator, batches: int) -> list[tuple[Style, bool, bool]]:
        """Each batch's style, whether it gains silence, and whether that is a noise."""
        plain = max(1 - self.timed - self.joined, 0)
        shares = [plain, self.timed, self.joined / 2, self.joined / 2]
        styles = random.choice(len(Style), batches, p=shares)
        silences = random.random(batches) < self.silence
        noises = random.random(batches) < self.noise
        drawn = zip(styles, silences.tolist(), noises.tolist(), strict=True)
        return [(list(Style)[style], silence, noise) for style, silence, noise in drawn]


def join_clips(clips: Sequence[Clip], limits: ModelLimits) -> list[Clip]:
    """Packs clips into as few timed examples as the window and the token limit allow."""
    joined: list[Clip] = []
    for clip in (with_timestamps(clip) for clip in clips if clip.seconds):
        longer = append(joined[-1], clip, 0.0) if joined else None
        if longer and clip.language == joined[-1].language and fits(longer, limits):
            joined[-1] = longer
        else:
            joined.append(clip)
    return joined or list(clips)


def with_timestamps(clip: Clip) -> Clip:
    if not isinstance(clip.label, str):
        return clip
    return replace(clip, label=(Segment(0.0, clip.seconds, clip.label),) if clip.label else ())


def without_timestamps(clip: Clip) -> Clip:
    if isinstance(clip.label, str):
        return clip
    return replace(clip, label=" ".join(segment.text for segment in clip.label))


def append(first: Clip, second: Clip, gap_seconds: float) -> Clip:
    """Join two clips that both have timestamps."""
    assert not isinstance(first.label, str)
    assert not isinstance(second.label, str)
    gap = np.zeros(round(gap_seconds * SAMPLE_RATE_HZ), np.float32)
    offset = first.seconds + gap_seconds
    later = (Segment(offset + s.start, offset + s.end, s.text) for s in second.label)
    waveform = np.concatenate([first.waveform, gap, second.waveform])
    return replace(first, waveform=waveform, label=(*first.label, *later))


def fits(clip: Clip, limits: ModelLimits) -> bool:
    texts = [clip.label] if isinstance(clip.label, str) else [s.text for s in clip.label]
    tokens = limits.count_tokens(" ".join(texts)) + 2 * len(texts)
    return clip.seconds <= limits.max_seconds and tokens <= limits.max_tokens


def silence_like(clip: Clip, noise_seed: int | None) -> Clip:
    """A clip of the same length in which nobody speaks."""
    label = "" if isinstance(clip.label, str) else ()
    if noise_seed is None:
        return replace(clip, waveform=np.zeros_like(clip.waveform), label=label)
    noise = make_noise(len(clip.waveform), np.random.default_rng(noise_seed))
    return replace(clip, waveform=noise, label=label)
