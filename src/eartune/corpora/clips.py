"""Fetch a clip's audio, wherever it is kept, and fingerprint clips and their audio."""

import functools
import hashlib
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from eartune.audio.decoding import (
    SAMPLE_RATE_HZ,
    AudioBytes,
    AudioError,
    AudioSource,
    Samples,
    load_audio,
    probe_audio,
)
from eartune.corpora.layouts.arrow import cell_audio
from eartune.corpora.layouts.tar import member_audio
from eartune.corpora.records import Command, TarMember, Unavailable, Utterance

MAX_CLIP_SECONDS = 3_600  # a recording that clips are cut from may be any length
CUT_IT = "cut it into segments with `eartune align`"
COMMAND_TIMEOUT_SECONDS = 600
SILENT_PEAK = 1e-4  # -80 dB: a few steps of 16-bit audio

DIGEST_BYTES = 1 << 20


def load_clip(utterance: Utterance) -> Samples:
    """Mono 16 kHz samples. Raises AudioError for a clip that cannot hold its transcript."""
    if utterance.duration > MAX_CLIP_SECONDS:
        raise AudioError(utterance.audio, over_clip_limit(utterance.duration))
    cut = utterance.is_segment or utterance.start > 0
    seconds = utterance.duration if cut and utterance.duration else MAX_CLIP_SECONDS
    source = audio_source(utterance)
    samples = load_audio(source, utterance.start, seconds, utterance.channel)
    heard_seconds, expected_seconds = len(samples) / SAMPLE_RATE_HZ, utterance.duration
    if not cut and _falls_short(heard_seconds, expected_seconds):
        header = probe_audio(source)
        if not header.truncated:  # then it may be the manifest that is wrong
            expected_seconds = header.seconds
    if _falls_short(heard_seconds, expected_seconds):
        raise AudioError(
            utterance.audio,
            f"the audio is truncated: it ends after {heard_seconds:.2f} s of the "
            f"{expected_seconds:.2f} s expected",
        )
    if utterance.text and np.abs(samples).max() < SILENT_PEAK:
        raise AudioError(utterance.audio, "the audio is silent, but has a transcript")
    return samples


def durations_disagree(one_seconds: float, other_seconds: float) -> bool:
    """By more than rounding and codec padding explain."""
    return abs(one_seconds - other_seconds) > max(0.25, 0.02 * other_seconds)


def _falls_short(heard_seconds: float, expected_seconds: float) -> bool:
    return heard_seconds < expected_seconds and durations_disagree(heard_seconds, expected_seconds)


def over_clip_limit(seconds: float) -> str:
    return (
        f"lasts {seconds:,.0f} s, over the limit of {MAX_CLIP_SECONDS:,} s for a clip; "
        f"give times in seconds, or {CUT_IT}"
    )


def audio_source(utterance: Utterance) -> AudioSource:
    source = utterance.source
    if source is None:
        return utterance.audio
    if isinstance(source, Unavailable):
        raise AudioError(utterance.where, source.reason)
    if isinstance(source, Command):
        return AudioBytes(utterance.audio, _output_of(utterance.audio, source.folder))
    if isinstance(source, TarMember):
        return member_audio(utterance.audio, source)
    return cell_audio(utterance.audio, source)


@functools.lru_cache(maxsize=1)  # the segments of one recording come together
def _output_of(command: str, folder: str) -> bytes:
    """Run a command. Only a corpus that was read with allow_commands has any."""
    try:
        done = subprocess.run(
            command,
            shell=True,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=COMMAND_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AudioError(command, f"the command could not be run ({error})") from None
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()[-200:]
        raise AudioError(command, f"the command exited with {done.returncode}: {complaint}")
    return done.stdout


def content_digest(source: AudioSource) -> str:
    """Return a digest that a file's copies share. It begins with the size in bytes and a colon."""
    if isinstance(source, AudioBytes):
        size_bytes, head = len(source.content), source.content[:DIGEST_BYTES]
    else:
        with Path(source).open("rb") as file:
            size_bytes, head = os.fstat(file.fileno()).st_size, file.read(DIGEST_BYTES)
    return f"{size_bytes}:{hashlib.sha256(head).hexdigest()[:16]}"


def fingerprint(utterances: Iterable[Utterance]) -> str:
    """Changes with the clips, their order or their texts, but not when the corpus is moved."""
    digest = hashlib.sha256()
    for clip in utterances:
        line = f"{clip.id}\0{clip.text}\0{clip.start:.3f}\0{clip.duration:.3f}\n"
        digest.update(line.encode(errors="replace"))
    return digest.hexdigest()[:16]


def audio_fingerprint(utterances: Iterable[Utterance]) -> str:
    """Changes when an audio file is replaced: any that was opened before the run."""
    # A command may add random dither.
    digests = (clip.digest for clip in utterances if not isinstance(clip.source, Command))
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]
