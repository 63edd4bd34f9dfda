"""Finding speech with Silero's voice activity detector, which tells it from noise."""

import functools
import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from eartune.audio.decoding import SAMPLE_RATE_HZ, Samples

FRAME_SAMPLES = 512  # Silero's own
# It steps through its frames one by one, so audio is cut into lanes that run as one batch.
LANE_FRAMES = 128
RUN_UP_FRAMES = 32  # heard before each lane but the first, for context
MIN_PEAK = 0.1  # it misses speech that is much quieter, so such a lane is amplified
# Barks and cries get middling probabilities, and so do soft words. Only words have sure neighbours.
SURE_PROBABILITY, MIN_SURE_FRAMES = 0.9, 3
NEIGHBOUR_FRAMES = 48
MIN_SPEECH_MS = 150


def find_speech(audio: Samples) -> list[tuple[float, float]]:
    """The start and the end of each stretch of speech, in seconds."""
    if not len(audio):
        return []
    chances = _speech_probabilities(audio)
    is_sure = functional.pad(chances >= SURE_PROBABILITY, (NEIGHBOUR_FRAMES, NEIGHBOUR_FRAMES))
    sure_nearby = is_sure.unfold(0, 2 * NEIGHBOUR_FRAMES + 1, 1).sum(dim=1)
    silero, _ = _load()
    found = silero.get_speech_timestamps_from_probs(
        chances.where(sure_nearby >= MIN_SURE_FRAMES, 0).tolist(),
        min_speech_duration_ms=MIN_SPEECH_MS,
        audio_length_samples=len(audio),
    )
    return [(each["start"] / SAMPLE_RATE_HZ, each["end"] / SAMPLE_RATE_HZ) for each in found]


@torch.no_grad()
def _speech_probabilities(audio: Samples) -> Tensor:
    """One for each frame."""
    step, run_up = LANE_FRAMES * FRAME_SAMPLES, RUN_UP_FRAMES * FRAME_SAMPLES
    starts = range(0, max(len(audio) - run_up, 1), step)
    parts = [torch.tensor(audio[start : start + run_up + step]) for start in starts]
    lanes = pad_sequence(parts, batch_first=True)
    gains = (MIN_PEAK / lanes.abs().amax(dim=1, keepdim=True).clamp(min=1e-4)).clamp(min=1)
    _, model = _load()
    chances = model.audio_forward(functional.pad(lanes * gains, (0, FRAME_SAMPLES)), SAMPLE_RATE_HZ)
    opening, rest = chances[0, :RUN_UP_FRAMES], chances[:, RUN_UP_FRAMES:][:, :LANE_FRAMES]
    return torch.cat([opening, rest.flatten()])[: math.ceil(len(audio) / FRAME_SAMPLES)]


@functools.cache
def _load() -> tuple[Any, Any]:
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # importing it leaves the whole process with one
    with warnings.catch_warnings(action="ignore"):  # torch warns its makers of TorchScript's end
        return silero_vad, silero_vad.load_silero_vad()
