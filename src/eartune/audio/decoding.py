"""Decode, downmix and resample. The format is told by content, never by extension."""

import io
import itertools
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from eartune.errors import EartuneError

SAMPLE_RATE_HZ = 16_000
MIN_FILE_RATE_HZ = 1_000  # anything lower is a damaged header, and would resample to gigabytes
BLOCK_FRAMES = 1 << 20
MAX_OGG_PAGE_BYTES = 65_307
MAX_BAD_PACKETS = 3  # a recording that was stopped abruptly ends in one
MIN_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.05, 3_600  # of a video's audio; less is a codec's own
SEEK_PREROLL_SECONDS = 0.5  # lossy decoders need a run-up before their output is right
# Programs that write to a pipe cannot go back to fill in the length, and leave a huge one.
PLACEHOLDER_LENGTH = 0x7FFF_0000
# The energy of the channels' sum, over the sum of theirs: 1 if they are unrelated, 0 if opposite.
CANCELLING_ENERGY_RATIO = 0.25
MAX_FLOAT_PEAK = 8  # a float file may go somewhat over 1; beyond this it holds whole-number values
INTEGER_FULL_SCALES = (2**15, 2**23, 2**31)

Samples: TypeAlias = NDArray[np.float32]
_Block: TypeAlias = tuple[Samples, int]  # frames by channels, and their rate in Hz


class AudioError(EartuneError):
    def __init__(self, name: str, reason: str = "") -> None:
        super().__init__(f"{name}: {reason}" if reason else name)
        self.reason = reason or name


@dataclass(frozen=True)
class AudioBytes:
    """An encoded file held in memory, and what to call it in messages."""

    name: str
    content: bytes


AudioSource: TypeAlias = str | os.PathLike[str] | AudioBytes


@dataclass(frozen=True)
class AudioHeader:
    seconds: float
    truncated: bool = False  # the header promises more than the file holds
    rate_hz: int = SAMPLE_RATE_HZ
    channels: int = 1


def load_audio(
    path: AudioSource,
    start_seconds: float = 0.0,
    duration_seconds: float | None = None,
    channel: int | None = None,
) -> Samples:
    """Mono 16 kHz samples: the mean of all channels, or one `channel` counted from 0.

    Where the channels would cancel each other, the loudest one stands for them.
    """
    name = name_of(path)
    if start_seconds < 0 or (duration_seconds is not None and duration_seconds <= 0):
        raise AudioError(name, f"cannot read {duration_seconds} s from {start_seconds} s")
    pieces, mean_energy = [], 0.0
    energies: defaultdict[int, float] = defaultdict(float)  # by channel
    with _opened(path) as file:
        blocks = _blocks(file, start_seconds, duration_seconds)
        for rate_hz, run in itertools.groupby(blocks, key=lambda block: block[1]):
            if rate_hz < MIN_FILE_RATE_HZ:
                raise AudioError(name, f"its header gives a sample rate of {rate_hz} Hz")
            resampler = soxr.ResampleStream(rate_hz, SAMPLE_RATE_HZ, 1, dtype="float32")
            for frames, _ in run:
                mono = _downmix(frames, channel, name)
                if channel is None and frames.shape[1] > 1:
                    for index, own in enumerate(frames.T):
                        energies[index] += _energy(own)
                    mean_energy += _energy(mono)
                pieces.append(mono if rate_hz == SAMPLE_RATE_HZ else resampler.resample_chunk(mono))
            pieces.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    if not any(piece.size for piece in pieces):
        after = f" after {start_seconds:g} s" if start_seconds else ""
        raise AudioError(name, f"the file holds no audio{after}")
    samples: Samples = np.concatenate(pieces)
    if not np.isfinite(samples).all():
        raise AudioError(name, "the audio holds NaN or infinite samples")
    if mean_energy * len(energies) ** 2 < CANCELLING_ENERGY_RATIO * sum(energies.values()):
        loudest = max(energies, key=energies.__getitem__)
        return load_audio(path, start_seconds, duration_seconds, loudest)
    return _within_full_scale(samples)


def probe_audio(path: AudioSource) -> AudioHeader:
    """The length, from the header where there is one to trust."""
    with _opened(path) as file:
        sound = _open_soundfile(file)
        if sound is None:
            # Browsers write no length, and other containers give only an estimate.
            seconds, rate_hz, channels = 0.0, SAMPLE_RATE_HZ, 1
            for frames, rate_hz in _ffmpeg_blocks(file, 0.0, None):
                seconds, channels = seconds + len(frames) / rate_hz, frames.shape[1]
            header = AudioHeader(seconds, False, rate_hz, channels)
        else:
            with sound:
                seconds, truncated = sound.frames / sound.samplerate, _is_truncated(sound, file)
                header = AudioHeader(seconds, truncated, sound.samplerate, sound.channels)
    if header.seconds <= 0:
        raise AudioError(name_of(path), "the file holds no audio")
    return header


def needs_sph2pipe(path: str) -> bool:
    """Tell whether the file is SPHERE in the one compression that no decoder here reads."""
    with suppress(AudioError), _opened(path) as file:
        return _is_shortened_mu_law(file)
    return False


def _is_shortened_mu_law(file: BinaryIO) -> bool:
    head = _bytes_at(file, 0, 1024)
    return head.startswith(b"NIST_1A") and b"law,embedded-shorten" in head


def name_of(source: AudioSource) -> str:
    return source.name if isinstance(source, AudioBytes) else os.fspath(source)


@contextmanager
def _opened(source: AudioSource) -> Iterator[BinaryIO]:
    """Open the source as a file. Whatever goes wrong while it is read becomes an AudioError."""
    name = name_of(source)
    try:
        if isinstance(source, AudioBytes):
            file: BinaryIO = io.BytesIO(source.content)
        elif stat.S_ISREG(Path(source).stat().st_mode):
            file = Path(source).open("rb", buffering=0)  # noqa: SIM115
        else:
            raise AudioError(name, "this is not a regular file")
        with file:
            if not file.read(1):
                raise AudioError(name, "the file is empty")
            file.seek(0)
            yield file
    except (FileNotFoundError, NotADirectoryError):
        raise AudioError(name, "no such audio file") from None
    except soundfile.LibsndfileError as error:
        detail = error.error_string.removeprefix("Error : ").rstrip(".")
        raise AudioError(name, f"the audio is truncated or damaged ({detail})") from None
    except OSError as error:
        raise AudioError(name, f"cannot be read ({error.strerror or error})") from None
    except _UnsupportedError as error:
        raise AudioError(name, str(error)) from None
    except (_UndecodableError, ValueError) as error:
        raise AudioError(name, f"not audio, or damaged ({error})") from None


class _UndecodableError(Exception):
    pass


class _UnsupportedError(Exception):
    """The file is sound, and the message says what to do with it."""


def _downmix(frames: Samples, channel: int | None, name: str) -> Samples:
    if channel is None:
        with np.errstate(all="ignore"):  # samples that are not numbers are reported later
            mean: Samples = frames.mean(axis=1, dtype=np.float32)
        return mean
    if not 0 <= channel < frames.shape[1]:
        raise AudioError(name, f"channel {channel + 1} is wanted, but it has {frames.shape[1]}")
    return np.ascontiguousarray(frames[:, channel])


def _energy(samples: Samples) -> float:
    return float(np.square(samples, dtype=np.float64).sum())


def _within_full_scale(samples: Samples) -> Samples:
    """Scripts often write integer samples into a float file without dividing them."""
    peak = max(samples.max(), -samples.min())
    if peak > MAX_FLOAT_PEAK:
        # Twice, since resampling overshoots.
        samples /= next((scale for scale in INTEGER_FULL_SCALES if peak < 2 * scale), peak)
    return samples


def _open_soundfile(file: BinaryIO) -> soundfile.SoundFile | None:
    """Open the file with libsndfile, or return None if it is better left to FFmpeg."""
    try:
        # A descriptor hides the extension. It is a copy because a failed open closes it.
        sound = soundfile.SoundFile(file if isinstance(file, io.BytesIO) else os.dup(file.fileno()))
    except soundfile.LibsndfileError:
        return None
    # libsndfile guesses the length of an MP3 that doesn't state it, and stops reading there.
    if not 0 < sound.frames < 1 << 62 or (sound.format == "MP3" and not _states_length(file)):
        sound.close()
        return None
    return sound


def _bytes_at(file: BinaryIO, offset: int, count: int) -> bytes:
    """Read without moving the file's position, since libsndfile shares it."""
    position = file.tell()
    file.seek(max(offset, 0))
    content = file.read(count)
    file.seek(position)
    return content


def _states_length(mp3: BinaryIO) -> bool:
    head, tag_bytes = _bytes_at(mp3, 0, 10), 0
    if head.startswith(b"ID3"):
        tag_bytes = 10 + sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
    return re.search(b"Xing|Info", _bytes_at(mp3, tag_bytes, 64)) is not None


def _is_truncated(sound: soundfile.SoundFile, file: BinaryIO) -> bool:
    """libsndfile reads what is left of such a file without complaint."""
    if sound.format == "OGG":
        tail = _bytes_at(file, file.seek(0, os.SEEK_END) - MAX_OGG_PAGE_BYTES, MAX_OGG_PAGE_BYTES)
        page = tail[tail.rfind(b"OggS\0") :]
        # A page's 27th byte counts the sizes that follow it, and those add up to its body.
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    if sound.format == "NIST":
        count = re.search(rb"sample_count -i (\d+)", _bytes_at(file, 0, 1024))
        # Some telephone corpora count the samples of both channels.
        return count is not None and int(count[1]) > sound.frames * sound.channels
    sizes = re.search(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", sound.extra_info, re.M)
    return sizes is not None and int(sizes[2]) * 1.01 < int(sizes[1]) < PLACEHOLDER_LENGTH


def _blocks(file: BinaryIO, start_seconds: float, seconds: float | None) -> Iterator[_Block]:
    sound = _open_soundfile(file)
    # After a seek, and soundfile makes one between blocks, its MP3 decoder glitches and complains.
    if sound and sound.format == "MP3" and (start_seconds or sound.frames > BLOCK_FRAMES):
        sound.close()
        sound = None
    if sound is None:
        yield from _ffmpeg_blocks(file, start_seconds, seconds)
        return
    with sound:
        first = round(start_seconds * sound.samplerate)
        remaining = sound.frames - first
        if seconds is not None:
            remaining = min(remaining, round(seconds * sound.samplerate))
        if first and remaining > 0 and sound.seekable():
            sound.seek(first)
        elif remaining > 0:  # GSM and some other telephone codecs can only be read from the start
            for skipped in range(0, first, BLOCK_FRAMES):
                sound.read(min(first - skipped, BLOCK_FRAMES), dtype="int16")
        while remaining > 0:
            frames = sound.read(min(remaining, BLOCK_FRAMES), dtype="float32", always_2d=True)
            if not len(frames):
                return
            remaining -= len(frames)
            yield frames, sound.samplerate


def _ffmpeg_blocks(file: BinaryIO, start_seconds: float, seconds: float | None) -> Iterator[_Block]:
    import av  # slow to import, and most corpora never need it

    if _is_shortened_mu_law(file):
        raise _UnsupportedError(
            "it is shorten-compressed μ-law SPHERE; convert it with `sph2pipe -p -f wav` or, if a "
            "wav.scp does so, set data.allow_commands=true (--allow-commands)"
        )
    file.seek(0)
    try:
        # With no protocol allowed, a playlist posing as audio cannot open other files or URLs.
        options = {"protocol_whitelist": "none"}
        with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
            for at_seconds, frames, rate_hz in _timed_blocks(container, start_seconds):
                first = round((start_seconds - at_seconds) * rate_hz)
                last = len(frames) if seconds is None else first + round(seconds * rate_hz)
                if last <= 0:
                    return
                yield frames[max(first, 0) : last], rate_hz
    except av.FFmpegError as error:
        raise _UndecodableError(error.strerror) from None


def _timed_blocks(container: Any, start_seconds: float) -> Iterator[tuple[float, Samples, int]]:
    """Yield decoded blocks with their times and rates, from a little before the start.

    Times count from the start of the picture, as subtitles do, so late audio begins with silence.
    """
    import av

    stream = _track_of(container)
    frames = _decode(container, stream)
    if (first := next(frames, None)) is None:
        return
    at_seconds = delay_seconds = _delay_seconds(container, first)
    silent_frames = round(delay_seconds * first.sample_rate)
    for done in range(0, silent_frames, BLOCK_FRAMES):
        shape = min(silent_frames - done, BLOCK_FRAMES), len(first.layout.channels)
        yield done / first.sample_rate, np.zeros(shape, np.float32), first.sample_rate
    if start_seconds - delay_seconds > 2 * SEEK_PREROLL_SECONDS and first.time is not None:
        origin_seconds = first.time - delay_seconds
        target_seconds = origin_seconds + start_seconds - SEEK_PREROLL_SECONDS
        container.seek(int(target_seconds / stream.time_base), stream=stream)
        frames = _decode(container, stream)
        first = next(frames, None)
        if first is None or first.time is None:
            return
        at_seconds = first.time - origin_seconds
    to_float = av.AudioResampler(format="fltp")
    # Time stamps are often rounded to milliseconds, so count samples from here on.
    for frame in itertools.chain([first], frames):
        for converted in to_float.resample(frame):
            yield at_seconds, np.asarray(converted.to_ndarray(), np.float32).T, frame.sample_rate
        at_seconds += frame.samples / frame.sample_rate


def _track_of(container: Any) -> Any:
    """Choose the audio track that a player would play."""
    import av

    tracks = container.streams.audio
    if not tracks:
        raise _UndecodableError("it has no audio stream")
    marked = [each for each in tracks if each.disposition & av.stream.Disposition.default]
    if len(tracks) > 1 and len(marked) != 1:
        raise _UnsupportedError(
            f"it has {len(tracks)} audio tracks, and no one of them is its default; save the "
            "speech's on its own, as `ffmpeg -i FILE -map 0:a:1 speech.flac` does the second"
        )
    return (marked or tracks)[0]


def _delay_seconds(container: Any, first_frame: Any) -> float:
    import av

    if not container.streams.video or None in (container.start_time, first_frame.time):
        return 0.0
    seconds = float(first_frame.time - container.start_time / av.time_base)
    if seconds > MAX_DELAY_SECONDS:
        raise _UndecodableError(f"its audio begins {seconds:,.0f} s after its picture")
    return seconds if seconds >= MIN_DELAY_SECONDS else 0.0


def _decode(container: Any, stream: Any) -> Iterator[Any]:
    import av

    bad_packets = 0
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            bad_packets += 1
            if bad_packets > MAX_BAD_PACKETS:
                raise


def length_seconds(audio: AudioSource) -> float:
    header = probe_audio(audio)
    if header.truncated:
        raise AudioError(
            str(getattr(audio, "name", audio)),
            "the file is truncated. Copy it again, or convert it to keep what is there",
        )
    return header.seconds
