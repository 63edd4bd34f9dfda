"""What one run gets wrong: by speaker, by word, and in its worst clips."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import jiwer
import soundfile

from eartune.audio.decoding import SAMPLE_RATE_HZ, AudioError, AudioSource, load_audio
from eartune.report.stored_runs import StoredRun
from eartune.scoring import Normalizer, ScoredClip
from eartune.scoring.edits import error_rate

CONFUSIONS_SHOWN = 15
WORST_CLIPS_SHOWN = 10
MAX_AUDIO_SECONDS = 60


@dataclass(frozen=True)
class Edit:
    kind: str  # equal, substitute, delete or insert
    said: str
    heard: str


@dataclass(frozen=True)
class WorstClip:
    clip: ScoredClip
    before: list[Edit]
    after: list[Edit]
    audio_url: str | None


@dataclass(frozen=True)
class ErrorAnalysis:
    confusions: list[tuple[Edit, int, int]]  # with how often after, and how often before
    worst: list[WorstClip]


def analyse_errors(run: StoredRun) -> ErrorAnalysis:
    before, after = (run.folder.read_predictions(name) for name in ("baseline", "final"))
    normalizer = run.normalizer
    old_edits, new_edits = (
        {c.id: align(c, normalizer) for c in clips} for clips in (before, after)
    )
    old_counts, new_counts = (
        Counter(edit for clip in edits.values() for edit in clip if edit.kind != "equal")
        for edits in (old_edits, new_edits)
    )
    places = run.folder.read_audio_places("final")
    worst = sorted((c for c in after if c.word_errors), key=lambda c: (-c.word_errors, c.words))
    return ErrorAnalysis(
        confusions=[(e, n, old_counts[e]) for e, n in new_counts.most_common(CONFUSIONS_SHOWN)],
        worst=[
            WorstClip(clip, old_edits[clip.id], new_edits[clip.id], audio_url(*places[clip.id]))
            for clip in worst[:WORST_CLIPS_SHOWN]
        ],
    )


def speakers_rates(run: StoredRun, with_names: bool) -> dict[str, tuple[float, float]]:
    """Each speaker's error rate before and after, under a number unless `with_names`."""
    old, new = (
        _rates_by_speaker(run.folder.read_predictions(name), run.summary.error_rate)
        for name in ("baseline", "final")
    )
    worst_first = enumerate(sorted(new, key=lambda speaker: -new[speaker]), start=1)
    return {(name if with_names else str(n)): (old[name], new[name]) for n, name in worst_first}


def align(clip: ScoredClip, normalizer: Normalizer) -> list[Edit]:
    output = jiwer.process_words(*clip.normalized(normalizer))
    edits = []
    for chunk in output.alignments[0]:
        said = output.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
        heard = output.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]
        pairs = zip(said or [""] * len(heard), heard or [""] * len(said), strict=True)
        edits += [Edit(chunk.type, *pair) for pair in pairs]
    return edits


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
