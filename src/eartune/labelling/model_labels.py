"""Recordings with no transcript, turned into a corpus of what a model is sure that it hears."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from eartune.audio.decoding import AudioError, length_seconds
from eartune.audio.pauses import Piece, cut_into_pieces
from eartune.console import ShowProgress
from eartune.corpora import Problem, Utterance
from eartune.corpora.layouts.jsonl import manifest_row
from eartune.corpora.layouts.nesting import Row
from eartune.errors import EartuneError
from eartune.inference.long_audio import channels_of, hear_pieces
from eartune.labelling.made_corpus import MadeCorpus
from eartune.recognizers.base import BaseListener
from eartune.recognizers.protocol import Transcript, Word
from eartune.runs.atomic import replacing_folder, write_lines
from eartune.runs.outputs import CORPUS_FILES
from eartune.scoring import remove_tags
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
    vad: bool,
    channels: bool,
    progress: ShowProgress,
) -> Labelling:
    """What `eartune.label` does, which explains the arguments."""
    result, rows, max_seconds = Labelling(out), [], listener.limits.max_seconds
    for number, path in enumerate(recordings, 1):
        try:
            seconds, said = length_seconds(path), set[tuple[float, str]]()
            for channel in (sides := channels_of(path, channels)):
                pieces = cut_into_pieces(path, (0.0, seconds), max_seconds, channel, vad)
                for piece, heard, code in hear_pieces(listener, pieces, language, timed=True):
                    done = ((channel or 0) + piece.end / seconds) / len(sides)
                    progress("labelling", number - 1 + done, len(recordings))
                    if (piece.start, heard.text) in said:  # mono that was saved as stereo
                        continue
                    said.add((piece.start, heard.text))
                    result.segments += 1
                    if row := _row_if_sure(path, channel, piece, heard, code, min_confidence):
                        rows.append(row)
                        result.kept_seconds += piece.end - piece.start
        except AudioError as error:
            result.problems.append(Problem(str(path), error.reason, usable=False))
            log.error(error)
            continue
        result.recordings += 1
        result.seconds += seconds * len(sides)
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
    path: Path,
    channel: int | None,
    piece: Piece,
    heard: Transcript,
    language: str,
    min_confidence: float,
) -> Row | None:
    confidence = fmean(word.confidence for word in heard.words) if heard.words else 0.0
    text, seconds = heard.text, piece.end - piece.start
    has_looped = heard.runaway or _repeats_itself(heard.words)
    if confidence < min_confidence or not _is_speech(text, seconds) or has_looped:
        return None
    stated = None if language == UNDETERMINED_LANGUAGE else language
    clip = Utterance("", str(path), text, seconds, piece.start, language=stated, is_segment=True)
    clip = replace(clip, channel=channel, model_labelled=True)
    return manifest_row(clip, confidence=round(confidence, 3))


def _is_speech(text: str, seconds: float) -> bool:
    return remove_tags(text) == text and len(text.encode()) >= MIN_CHARACTERS_PER_SECOND * seconds


def _repeats_itself(words: Sequence[Word]) -> bool:
    """Stricter than the test for a loop, since a doubtful label is better left out."""
    texts = [word.text.lower().strip(".,!?") for word in words]
    for length in range(1, 5):
        for first in range(len(texts)):
            phrase = texts[first : first + length]
            if texts[first : first + length * (MAX_REPEATS + 1)] == phrase * (MAX_REPEATS + 1):
                return True
    spelled = " ".join(texts).encode()
    return len(spelled) > MAX_COMPRESSION_RATIO * len(zlib.compress(spelled))
