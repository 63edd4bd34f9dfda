"""General speech, which needs no transcripts: the clips that ship, or a folder of the user's."""

import hashlib
import logging
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from eartune.audio.decoding import SAMPLE_RATE_HZ, AudioError, probe_audio
from eartune.audio.pauses import cut_into_pieces
from eartune.batching.clip_set import Clip
from eartune.console import printable
from eartune.corpora import Utterance, spread_evenly
from eartune.corpora.audio_paths import find_recordings
from eartune.errors import EartuneError
from eartune.general_speech import HELD_OUT_FOLDER, REPLAYED_FOLDER
from eartune.recognizers import BaseRecognizer
from eartune.scoring.writing import main_language

log = logging.getLogger(__name__)

MAX_CLIP_SECONDS = 8.0
CLIPS_PER_HELD_OUT_CLIP = 5


@dataclass(frozen=True)
class GeneralClips:
    """Their labels are empty. So is a clip's language, if the model has to detect it."""

    replayed: Sequence[Clip]
    held_out: Sequence[Clip]  # never replayed, so they can show what a run has changed
    is_builtin: bool

    def fingerprint(self) -> str:
        """Of the replayed clips, wherever their folder is."""
        if self.is_builtin:
            return "builtin"  # which a user couldn't change back, if a release changed them
        clips = [(clip.utterance.id, clip.utterance.duration) for clip in self.replayed]
        return hashlib.sha256(ascii(clips).encode()).hexdigest()[:16]


def builtin_clips(
    recognizer: BaseRecognizer[Any], run_languages: Collection[str], replayed: int, held_out: int
) -> GeneralClips:
    """At most so many of each kind, in the languages that the model can be expected to know."""

    def read(folder: Path, count: int) -> list[Clip]:
        files = sorted(folder.glob("*/*.ogg"))
        known = [file for file in files if _may_know(recognizer, file.parent.name, run_languages)]
        clips: list[Clip] = []
        for file in spread_evenly(known, count):
            clips += _clips_of(file, file.relative_to(folder), file.parent.name, recognizer)
        return clips[:count]

    return GeneralClips(read(REPLAYED_FOLDER, replayed), read(HELD_OUT_FOLDER, held_out), True)


def clips_in_folder(
    root: Path,
    recognizer: BaseRecognizer[Any],
    corpus_audio: Collection[str],
    replayed: int,
    held_out: int,
) -> GeneralClips:
    """Clips from all over `root`, less the files of the run's own corpora."""
    if not root.exists():
        raise EartuneError(f"replay.root={root} does not exist. Give a folder of audio files.")
    names = find_recordings([root])
    own = {Path(audio).resolve() for audio in corpus_audio}
    wanted = replayed + held_out
    files = spread_evenly([file for file in names if file.resolve() not in own], wanted)
    clips: list[Clip] = []
    for file in files:
        try:
            found = _clips_of(file, names[file], "", recognizer)
            clips += islice(found, math.ceil(wanted / len(files)))
        except AudioError as error:
            log.warning(printable(f"replay.root: a file is left out, since {error}"))
    if len(clips) < 2:
        raise EartuneError(
            f"replay.root={root} has too little speech that is not in the run's own corpora. Give "
            "a folder with some minutes of other speech, or leave replay.root out."
        )
    count = min(math.ceil(len(clips) / CLIPS_PER_HELD_OUT_CLIP), held_out)
    places = spread_evenly(range(len(clips)), count)
    rest = [clip for place, clip in enumerate(clips) if place not in places]
    return GeneralClips(spread_evenly(rest, replayed), [clips[place] for place in places], False)


def _may_know(
    recognizer: BaseRecognizer[Any], language: str, run_languages: Collection[str]
) -> bool:
    if recognizer.takes_language:
        try:
            return bool(recognizer.resolve_language(language))
        except EartuneError:
            return False
    return language in (*recognizer.known_languages, *map(main_language, run_languages))


def _clips_of(
    file: Path, name: Path, language: str, recognizer: BaseRecognizer[Any]
) -> Iterator[Clip]:
    """Cut a recording into clips at its pauses."""
    max_seconds = min(recognizer.limits.max_seconds, MAX_CLIP_SECONDS)
    # Some models pad to a bucket only in training, which would give a clip two counts of frames.
    bucket = math.ceil(recognizer.bucket_seconds * SAMPLE_RATE_HZ)
    longest = int(recognizer.limits.max_seconds * SAMPLE_RATE_HZ)
    for piece in cut_into_pieces(file, (0.0, probe_audio(file).seconds), max_seconds):
        waveform = np.pad(piece.samples, (0, -len(piece.samples) % bucket))[:longest]
        seconds = round(piece.end - piece.start, 3)
        utterance = Utterance(f"{name} {piece.start}", str(file), "", seconds, piece.start)
        yield Clip(utterance, waveform, "", language)
