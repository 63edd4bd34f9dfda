"""Speech as it sounds outside the studio: in a room, under noise, and down a telephone line.

Training draws a condition for each clip, and `evaluate` puts every clip under the same one.
"""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
from numpy.random import Generator

from eartune.audio.decoding import SAMPLE_RATE_HZ, AudioError, Samples, load_audio, probe_audio
from eartune.audio.pauses import is_silent
from eartune.batching.augmentation import change_speed
from eartune.batching.noises import coloured
from eartune.corpora.audio_paths import find_recordings
from eartune.corpora.clips import content_digest
from eartune.corpora.preparation import PathLike
from eartune.errors import EartuneError

log = logging.getLogger(__name__)

MAX_SOUNDS = 200_000
MAX_SNR_DB = 100
DEFAULT_SNR_DB = 5.0
DRAWS_FOR_A_SOUND = 50  # recordings of knocks and barks are mostly silence
MAX_OCTAVES, COLOURED_SHARE, SECOND_NOISE_SHARE = 0.5, 0.4, 0.3
MAX_RESPONSE_SECONDS = 4.0
TELEPHONE_RATE_HZ = 8_000
TELEPHONE_GAINS = {200: 0.0, 300: 1.0, 3_400: 1.0, 3_700: 0.0}  # by frequency in Hz
MU = 255  # of G.711's μ-law, which has 127 levels on each side of zero


class Sounds:
    """A folder of noises or of impulse responses. Only their names and lengths are kept in memory.

    `setting` is the key or the flag that named the folder.
    """

    def __init__(self, folder: PathLike, setting: str) -> None:
        self._place = f"{setting} {folder}" if setting.startswith("-") else f"{setting}={folder}"
        path = Path(str(folder)).expanduser()
        if not path.exists():
            raise EartuneError(f"{self._place} doesn't exist. Give a folder of audio files.")
        names = find_recordings([path])
        if len(names) > MAX_SOUNDS:
            raise EartuneError(
                f"{self._place} is over the limit of {MAX_SOUNDS:,} files. Give a part of it."
            )
        try:
            self._files = [(file, probe_audio(file).seconds) for file in names]
        except AudioError as error:
            raise EartuneError(f"{self._place}: {error}. Mend or remove that file.") from None
        listing = [(name.as_posix(), file.stat().st_size) for file, name in names.items()]
        self.fingerprint = hashlib.sha256(ascii(listing).encode()).hexdigest()[:16]

    @property
    def digests(self) -> list[str]:
        """One for each file, which its copies share."""
        return [content_digest(file) for file, _ in self._files]

    def leave_out(self, was_trained_on: Callable[[str], bool]) -> None:
        """Keep only the files whose digests are new to the models that will be scored."""
        known = list(map(was_trained_on, self.digests))
        if all(known):
            raise EartuneError(
                f"The model trained with every sound of {self._place}, so a score under them "
                "would say nothing of new ones. Keep other sounds for testing."
            )
        if any(known):
            log.warning(
                f"The model trained with {sum(known):,} of the {len(known):,} sounds of "
                f"{self._place}, so those are left out."
            )
        self._files = [each for each, seen in zip(self._files, known, strict=True) if not seen]

    def draw_noise(self, samples: int, random: Generator) -> Samples:
        """A stretch of one of the sounds, which is repeated if it is too short."""
        seconds = samples / SAMPLE_RATE_HZ
        for _ in range(DRAWS_FOR_A_SOUND):
            file, file_seconds = self._files[random.integers(len(self._files))]
            start = random.uniform(0, max(file_seconds - seconds - 0.01, 0))
            noise = np.resize(load_audio(file, start, seconds + 0.01), samples)
            if not is_silent(noise):
                return noise
        raise self._only_silence()

    def draw_varied_noise(self, samples: int, random: Generator) -> Samples:
        """One or two stretches, at other pitches and perhaps in other colours.

        A model would learn a few sounds by heart, and be no better under any other.
        """
        mix = np.zeros(samples)
        for _ in range(1 + (random.random() < SECOND_NOISE_SHARE)):
            speed = 2 ** random.uniform(-MAX_OCTAVES, MAX_OCTAVES)
            stretch = self.draw_noise(math.ceil(samples * speed) + 2, random)
            noise = np.resize(change_speed(stretch, speed), samples).astype(np.float64)
            noise = coloured(noise, random) if random.random() < COLOURED_SHARE else noise
            mix += noise / noise.std() * random.uniform(0.3, 1)
        return mix.astype(np.float32)

    def draw_response(self, random: Generator) -> Samples:
        """One microphone's impulse response, since a mix of several would colour the sound."""
        for _ in range(DRAWS_FOR_A_SOUND):
            file, _ = self._files[random.integers(len(self._files))]
            if not is_silent(response := load_audio(file, 0.0, MAX_RESPONSE_SECONDS, channel=0)):
                return response
        raise self._only_silence()

    def _only_silence(self) -> EartuneError:
        return EartuneError(f"{self._place} is silent, or nearly all of it is. Give other sounds.")


@dataclass(frozen=True)
class Condition:
    """What happens to speech on its way to the recording, in this order."""

    rooms: Sounds | None = None
    noise: Sounds | None = None
    snr_db: float = DEFAULT_SNR_DB
    telephone: bool = False
    varies_noise: bool = False

    @property
    def name(self) -> str:
        parts = {"rooms": self.rooms, f"noise {self.snr_db:g} dB": self.noise}
        parts_in_use = [name for name, sounds in parts.items() if sounds]
        return ", ".join(parts_in_use + ["telephone"] * self.telephone)

    def apply(self, speech: Samples, random: Generator) -> Samples:
        """The result is as long as `speech`, and has each word at the same time."""
        if not (self.rooms or self.noise or self.telephone) or is_silent(speech):
            return speech
        if self.rooms:
            speech = reverberate(speech, self.rooms.draw_response(random))
        if self.noise:
            draw = self.noise.draw_varied_noise if self.varies_noise else self.noise.draw_noise
            speech = add_noise(speech, draw(len(speech), random), self.snr_db)
        speech = speech / max(np.abs(speech).max(), 1)
        return (through_telephone(speech) if self.telephone else speech).astype(np.float32)


class ConditionShares:
    """How often a training clip meets each condition. The arguments are the keys of `data`."""

    def __init__(
        self,
        noise: PathLike | None,
        noise_share: float,
        snr_db: Sequence[float],
        rooms: PathLike | None,
        rooms_share: float,
        telephone_share: float,
    ) -> None:
        self._shares = {"noise": noise_share, "rooms": rooms_share, "telephone": telephone_share}
        for name, share in self._shares.items():
            if not isinstance(share, int | float) or not 0 <= share <= 1:
                raise EartuneError(f"data.{name}_share={share} must be a fraction, from 0 to 1.")
        is_pair = isinstance(snr_db, Sequence) and len(snr_db) == 2 and all(map(_is_snr, snr_db))
        if not is_pair or snr_db[0] > snr_db[1]:
            raise EartuneError(
                f"data.snr_db={snr_db} must be the lowest and the highest ratio of speech to "
                "noise, in decibels, such as [0,20]."
            )
        self._snr_db = snr_db[0], snr_db[1]
        self.noise = None if noise is None else Sounds(noise, "data.noise")
        self.rooms = None if rooms is None else Sounds(rooms, "data.rooms")

    @property
    def digests(self) -> list[str]:
        """Of the sounds that training may draw."""
        folders = {"noise": self.noise, "rooms": self.rooms}
        in_use = [sounds for name, sounds in folders.items() if sounds and self._shares[name]]
        return [digest for sounds in in_use for digest in sounds.digests]

    def draw(self, random: Generator) -> Condition:
        meets = {name: random.random() < share for name, share in self._shares.items()}
        return Condition(
            rooms=self.rooms if meets["rooms"] else None,
            noise=self.noise if meets["noise"] else None,
            snr_db=random.uniform(*self._snr_db),
            telephone=meets["telephone"],
            varies_noise=True,
        )


def conditions_to_score(
    noise: PathLike | None, snr: float | Sequence[float], rooms: PathLike | None, telephone: bool
) -> list[Condition]:
    """The conditions that `--noise`, `--snr`, `--rooms` and `--telephone` ask for, each alone."""
    ratios_db = list(dict.fromkeys([snr] if isinstance(snr, int | float) else snr))
    if ratios_db and noise is None:
        raise EartuneError("--snr says how loud a noise is, so it needs --noise FOLDER.")
    for snr_db in ratios_db:
        if not _is_snr(snr_db):
            raise EartuneError(f"--snr {snr_db} must be from -{MAX_SNR_DB} to {MAX_SNR_DB} dB.")
    conditions = []
    if noise is not None:
        sounds = Sounds(noise, "--noise")
        conditions += [Condition(noise=sounds, snr_db=db) for db in ratios_db or [DEFAULT_SNR_DB]]
    if rooms is not None:
        conditions.append(Condition(rooms=Sounds(rooms, "--rooms")))
    return conditions + [Condition(telephone=True)] * telephone


def add_noise(speech: Samples, noise: Samples, snr_db: float) -> Samples:
    """The ratio is of their mean powers over the whole clip."""
    gain = speech.std() / noise.std() / 10 ** (snr_db / 20)
    return np.asarray(speech + gain * (noise - noise.mean()), np.float32)


def reverberate(speech: Samples, response: Samples) -> Samples:
    """The direct sound keeps its time, and the clip its level."""
    delay = int(np.abs(response).argmax())
    size = 1 << math.ceil(math.log2(len(speech) + len(response)))
    wet = np.fft.irfft(np.fft.rfft(speech, size) * np.fft.rfft(response, size))
    wet = wet[delay : delay + len(speech)]
    return np.asarray(wet * (speech.std() / wet.std()), np.float32)


def through_telephone(speech: Samples) -> Samples:
    """A landline: 300 to 3,400 Hz, at 8 kHz, in 8 bits of μ-law."""
    frequencies_hz = np.fft.rfftfreq(len(speech), 1 / SAMPLE_RATE_HZ)
    gains = np.interp(frequencies_hz, list(TELEPHONE_GAINS), list(TELEPHONE_GAINS.values()))
    band = np.fft.irfft(np.fft.rfft(speech) * gains, len(speech))
    line = band[:: SAMPLE_RATE_HZ // TELEPHONE_RATE_HZ].clip(-1, 1)
    levels = np.round(MU // 2 * np.log1p(MU * np.abs(line)) / np.log1p(MU))
    decoded = np.sign(line) * np.expm1(levels / (MU // 2) * np.log1p(MU)) / MU
    widened = soxr.resample(decoded, TELEPHONE_RATE_HZ, SAMPLE_RATE_HZ)
    return np.asarray(widened[: len(speech)], np.float32)


def _is_snr(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= MAX_SNR_DB
