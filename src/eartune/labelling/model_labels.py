"""Recordings with no transcript, turned into a corpus of what a model is sure that it hears."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from eartune.audio.decoding import AudioError, length_seconds
from eartune.audio.pauses import Piece
from eartune.console import ShowProgress
from eartune.corpora import Problem, Utterance
from eartune.corpora.layouts.jsonl import manifest_row
from eartune.corpora.layouts.nesting import Row
from eartune.errors import EartuneError
from eartune.labelling.recordings import MadeCorpus, hear_pieces
from eartune.recognizers.base import BaseListener
from eartune.recognizers.protocol import Word
from eartune.runs.atomic import replacing_folder, write_lines
from eartune.runs.outputs import CORPUS_FILES
from eartune.scoring import remove_tags
from eartune.scoring.writing import close_up_unspaced
from eartune.training.language_detection import UNDETERMINED_LANGUAGE

log = logging.getLogger(__name__)

MAX_COMPRESSION_RATIO = 2.4  # Whisper's own sign of a loop
MAX_REPEATS = 3  # of a word or a short phrase, in a row
MIN_CHARACTERS_PER_SECOND = 2  # Whisper answers music and noise with a word or two


@dataclass
class Labelling(MadeCorpus):
    """How many of the segments that were heard became the clips of the corpus at `path`."""

    segments: int = 0


def label_recordings(
    listener: BaseListener[Any],
    recordings: Sequence[Path],
    out: Path,
    language: str | None,
    min_confidence: float,
    progress: ShowProgress,
) -> Labelling:
    """What `eartune.label` does, which explains the arguments."""
    result, rows = Labelling(out), []
    for number, path in enumerate(recordings, 1):
        try:
            seconds = length_seconds(path)
            for piece, words, heard_in in hear_pieces(listener, path, (0.0, seconds), language):
                progress("labelling", number - 1 + piece.end / seconds, len(recordings))
                result.segments += 1
                if row := _row_if_sure(path, piece, words, heard_in, min_confidence):
                    rows.append(row)
                    result.kept_seconds += piece.end - piece.start
        except AudioError as error:
            result.problems.append(Problem(str(path), error.reason, usable=False))
            log.error(error)
            continue
        result.recordings += 1
        result.seconds += seconds
    result.clips = len(rows)
    if not rows:
        raise EartuneError(
            f"Nothing was written: none of the {result.segments:,} segments reached a confidence "
            f"of {min_confidence:g}. Use a better model, or lower --min-confidence."
        )
    with replacing_folder(out.resolve(), CORPUS_FILES) as draft:
        write_lines(draft / "train.jsonl", rows)
    return result


def _row_if_sure(
    path: Path, piece: Piece, words: Sequence[Word], language: str, min_confidence: float
) -> Row | None:
    confidence = fmean(word.confidence for word in words) if words else 0.0
    text, seconds = close_up_unspaced(" ".join(w.text for w in words)), piece.end - piece.start
    if not (confidence >= min_confidence and _is_speech(text, seconds)) or _loops(words):
        return None
    stated = None if language == UNDETERMINED_LANGUAGE else language
    clip = Utterance("", str(path), text, seconds, piece.start, language=stated, is_segment=True)
    return manifest_row(replace(clip, model_labelled=True), confidence=round(confidence, 3))


def _is_speech(text: str, seconds: float) -> bool:
    return remove_tags(text) == text and len(text.encode()) >= MIN_CHARACTERS_PER_SECOND * seconds


def _loops(words: Sequence[Word]) -> bool:
    texts = [word.text.lower().strip(".,!?") for word in words]
    for length in range(1, 5):
        for first in range(len(texts)):
            phrase = texts[first : first + length]
            if texts[first : first + length * (MAX_REPEATS + 1)] == phrase * (MAX_REPEATS + 1):
                return True
    spelled = " ".join(texts).encode()
    return len(spelled) > MAX_COMPRESSION_RATIO * len(zlib.compress(spelled))
