"""What one run gets wrong: by speaker, and in its worst clips."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import soundfile

from eartune.audio.decoding import SAMPLE_RATE_HZ, AudioError, AudioSource, load_audio
from eartune.report.confusions import Edit, align, worst_first
from eartune.report.stored_runs import StoredRun
from eartune.scoring import ScoredClip
from eartune.scoring.edits import error_rate

WORST_CLIPS_SHOWN = 10
MAX_AUDIO_SECONDS = 60


@dataclass(frozen=True)
class WorstClip:
    clip: ScoredClip
    before: list[Edit]
    after: list[Edit]
    audio_url: str | None


def worst_clips(run: StoredRun) -> list[WorstClip]:
    before, normalizer = {clip.id: clip for clip in run.predictions("baseline")}, run.normalizer
    places: dict[str, tuple[str, float, float]] = {}
    for each in run.trainings:
        places |= each.folder.read_audio_places("final")
    return [
        WorstClip(
            clip,
            align(before[clip.id], normalizer),
            align(clip, normalizer),
            audio_url(*places[clip.id]),
        )
        for clip in worst_first(run.predictions("final"))[:WORST_CLIPS_SHOWN]
    ]


def speakers_rates(run: StoredRun, with_names: bool) -> dict[str, tuple[float, float]]:
    """Each speaker's error rate before and after, under a number unless `with_names`."""
    old, new = (
        _rates_by_speaker(run.predictions(name), run.summary.error_rate)
        for name in ("baseline", "final")
    )
    ranked = enumerate(sorted(new, key=lambda speaker: -new[speaker]), start=1)
    return {(name if with_names else str(n)): (old[name], new[name]) for n, name in ranked}


def _rates_by_speaker(clips: Sequence[ScoredClip], rate: str) -> dict[str, float]:
    by_speaker = defaultdict(list)
    for clip in clips:
        counts = (clip.word_errors, clip.words), (clip.character_errors, clip.characters)
        by_speaker[clip.speaker or "(unknown)"].append(counts[rate == "cer"])
    return {
        speaker: error_rate(sum(errors for errors, _ in own), sum(length for _, length in own))
        for speaker, own in by_speaker.items()
        if any(length for _, length in own)
    }


def audio_url(
    path: AudioSource, start_seconds: float, duration_seconds: float, channel: int | None = None
) -> str | None:
    """None where the corpus is no longer at hand."""
    try:
        waveform = load_audio(
            path, start_seconds, min(duration_seconds, MAX_AUDIO_SECONDS), channel
        )
    except AudioError:
        return None
    encoded = io.BytesIO()
    soundfile.write(encoded, waveform, SAMPLE_RATE_HZ, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
