"""What one run gets wrong: by speaker, by word, and in its worst clips."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import jiwer
import soundfile

from eartune.audio import SAMPLE_RATE_HZ, AudioError, AudioSource, load_audio
from eartune.report.runs import Run
from eartune.runs.settings import translates
from eartune.scoring import Normalizer, ScoredClip, for_language
from eartune.scoring.edits import error_rate
from eartune.scoring.normalizers import saved_normalizer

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
    speakers: dict[str, tuple[float, float]]  # the monitored rate before and after
    confusions: list[tuple[Edit, int, int]]  # with how often after, and how often before
    worst: list[WorstClip]


def analyse_errors(run: Run) -> ErrorAnalysis:
    before, after = (run.folder.read_predictions(name) for name in ("baseline", "final"))
    normalizer = _normalizer_of(run)
    old_edits, new_edits = (
        {c.id: align(c, normalizer) for c in clips} for clips in (before, after)
    )
    old_counts, new_counts = (
        Counter(edit for clip in edits.values() for edit in clip if edit.kind != "equal")
        for edits in (old_edits, new_edits)
    )
    places = run.folder.read_audio_places("final")
    worst = sorted((c for c in after if c.word_errors), key=lambda c: (-c.word_errors, c.words))
    old_rates, new_rates = (_rates_by_speaker(c, run.summary.error_rate) for c in (before, after))
    return ErrorAnalysis(
        speakers={speaker: (rate, new_rates[speaker]) for speaker, rate in old_rates.items()},
        confusions=[(e, n, old_counts[e]) for e, n in new_counts.most_common(CONFUSIONS_SHOWN)],
        worst=[
            WorstClip(clip, old_edits[clip.id], new_edits[clip.id], audio_url(*places[clip.id]))
            for clip in worst[:WORST_CLIPS_SHOWN]
        ],
    )


def align(clip: ScoredClip, normalizer: Normalizer) -> list[Edit]:
    output = jiwer.process_words(normalizer(clip.reference), normalizer(clip.hypothesis))
    edits = []
    for chunk in output.alignments[0]:
        said = output.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
        heard = output.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]
        pairs = zip(said or [""] * len(heard), heard or [""] * len(said), strict=True)
        edits += [Edit(chunk.type, *pair) for pair in pairs]
    return edits


def _normalizer_of(run: Run) -> Normalizer:
    normalizer = saved_normalizer((run.summary.final or {}).get("normalizer"))
    if translates(run.config):
        return for_language(normalizer, "en")
    languages = (run.provenance.get("languages") or [[]])[0]
    return for_language(normalizer, languages[0] if len(languages) == 1 else None)


def _rates_by_speaker(clips: Sequence[ScoredClip], rate: str) -> dict[str, float]:
    by_speaker = defaultdict(list)
    for clip in clips:
        counts = (clip.word_errors, clip.words), (clip.character_errors, clip.characters)
        by_speaker[clip.speaker or "(unknown)"].append(counts[rate == "cer"])
    return {
        speaker: error_rate(sum(errors for errors, _ in own), sum(length for _, length in own))
        for speaker, own in by_speaker.items()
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
