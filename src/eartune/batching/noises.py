"""Made-up sounds in which nobody speaks, for teaching a model to write nothing.

Most are a source, a colour and a rhythm, drawn apart. Together they give the likes of rain, wind,
engines, hum, ticking, knocks, barks and cries, and no recording has to be shipped.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.recognizers.protocol import Waveform

Signal = NDArray[np.float64]

PEAK_DECIBELS = (-40, 0)
PITCH_HZ = (40, 1500)
CALL_SHARE = 0.45
CALL_PITCH_HZ = (250, 900)
COLOUR_BANDS = 12
MIN_SAMPLES = SAMPLE_RATE_HZ // 10


def make_noise(samples: int, random: Generator) -> Waveform:
    """One sound, or a fainter one behind it too."""
    length = max(samples, MIN_SAMPLES)
    sound = (_calls if random.random() < CALL_SHARE else _sound)(length, random)
    if random.random() < 0.6:
        sound += _sound(length, random) * _amplitude(random.uniform(-40, -5))
    peak = _amplitude(random.uniform(*PEAK_DECIBELS))
    return (peak * _at_full_scale(sound))[:samples].astype(np.float32)


def _sound(samples: int, random: Generator) -> Signal:
    source = random.standard_normal(samples)
    if random.random() < 0.5:
        octaves = _wander(samples, random.uniform(1, 8), random) * random.uniform(0, 0.5) ** 2
        pitch_hz = _log_uniform(*PITCH_HZ, random) * 2**octaves
        source = _sawtooth(pitch_hz) + source * _amplitude(random.uniform(-50, -10))
    rhythm = (_swell, _pulses, _events)[random.choice(3, p=[0.4, 0.25, 0.35])]
    return _at_full_scale(coloured(source * rhythm(samples, random), random))


def _calls(samples: int, random: Generator) -> Signal:
    """Make barks, crows, cries and sneezes, which a model most readily takes for words."""
    usual_seconds, usual_hz = _log_uniform(0.12, 1.5, random), _log_uniform(*CALL_PITCH_HZ, random)
    calls, start = np.zeros(samples), int(random.uniform(0, 0.3) * samples)
    while start < samples:
        length = int(usual_seconds * random.uniform(0.5, 1.5) * SAMPLE_RATE_HZ)
        arch = np.sin(np.pi * np.linspace(0, 1, length) ** random.uniform(0.3, 1.2))
        octaves = arch * random.uniform(0, 0.6)
        octaves += _wander(length, 8, random) * random.uniform(0, 0.15)
        octaves += _wander(length, 200, random) * random.uniform(0, 0.25) ** 2  # hoarseness
        breath = np.exp(_wander(length, 5, random)) * _amplitude(random.uniform(-40, 0))
        voice = _sawtooth(usual_hz * 2**octaves) + breath * random.standard_normal(length)
        call = coloured(voice, random) if random.random() < 0.5 else voice
        level = np.abs(arch) ** random.uniform(0.3, 1.5) * np.exp(0.4 * _wander(length, 6, random))
        calls[start : start + length] = (_at_full_scale(call) * level)[: samples - start]
        start += length + int(_log_uniform(0.03, 4, random) * SAMPLE_RATE_HZ)
    return _at_full_scale(coloured(calls, random))


def _sawtooth(pitch_hz: Signal) -> Signal:
    return 2 * (np.cumsum(pitch_hz / SAMPLE_RATE_HZ) % 1) - 1


def coloured(signal: Signal, random: Generator) -> Signal:
    """Filter the signal by a random tilt, with random peaks and dips."""
    frequencies_hz = np.fft.rfftfreq(len(signal), 1 / SAMPLE_RATE_HZ)
    bands_hz = np.geomspace(50, SAMPLE_RATE_HZ / 2, COLOUR_BANDS)
    tilt = np.linspace(0, random.uniform(-40, 20), COLOUR_BANDS)
    decibels = tilt + random.normal(0, random.uniform(1, 12), COLOUR_BANDS)
    gains = 10 ** (np.interp(frequencies_hz, bands_hz, decibels) / 20)
    return np.asarray(np.fft.irfft(np.fft.rfft(signal) * gains, len(signal)), np.float64)


def _swell(samples: int, random: Generator) -> Signal:
    return np.exp(_wander(samples, random.uniform(0.3, 2), random) * random.uniform(0, 1))


def _pulses(samples: int, random: Generator) -> Signal:
    """Make a steady rhythm, from a clock's ticks to a rotor's beat."""
    phase = np.arange(samples) * _log_uniform(1, 40, random) / SAMPLE_RATE_HZ + random.random()
    return np.exp(-(phase % 1) * _log_uniform(1, 100, random))


def _events(samples: int, random: Generator) -> Signal:
    """Make an uneven rhythm: many crackles, a few knocks, or a long gust."""
    seconds = np.arange(samples) / SAMPLE_RATE_HZ
    usual_seconds = _log_uniform(0.003, 1.5, random)
    count = 1 + random.poisson(seconds[-1] * random.uniform(0, 0.5) / usual_seconds**0.6)
    sustain = random.uniform(1, 4)  # 1 dies away at once, and 4 holds its level
    level = np.zeros(samples)
    for start in random.integers(int(0.8 * samples), size=count):
        elapsed = seconds[: samples - start] / (usual_seconds * random.uniform(0.5, 1.5))
        elapsed = elapsed[elapsed < 8]
        shape = np.minimum(20 * elapsed + 0.1, 1) * np.exp(-(elapsed**sustain))
        level[start : start + len(shape)] += random.uniform(0.2, 1) * shape
    return level


def _wander(samples: int, turns_per_second: float, random: Generator) -> Signal:
    turns = random.standard_normal(2 + int(turns_per_second * samples / SAMPLE_RATE_HZ))
    return np.interp(np.linspace(0, len(turns) - 1, samples), np.arange(len(turns)), turns)


def _log_uniform(low: float, high: float, random: Generator) -> float:
    return float(low * (high / low) ** random.random())


def _amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20))


def _at_full_scale(signal: Signal) -> Signal:
    return signal / float(np.abs(signal).max())
