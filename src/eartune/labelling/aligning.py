"""Long recordings with plain transcripts, turned into a corpus of clips."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from eartune.audio.decoding import length_seconds
from eartune.audio.pauses import PIECE_MARGIN_SECONDS, Piece, cut_into_pieces
from eartune.console import ShowProgress, printable
from eartune.corpora import Problem, Utterance
from eartune.corpora.layouts import sidecar
from eartune.corpora.layouts.jsonl import LEFT_OUT_FILE, manifest_row
from eartune.corpora.layouts.nesting import Row
from eartune.corpora.records import Entry
from eartune.corpora.splitting import list_problems
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError
from eartune.inference.long_audio import hear_pieces, pauses_between
from eartune.labelling.made_corpus import MadeCorpus
from eartune.labelling.matching import Burst, Match, match_clips
from eartune.labelling.typed_text import TypedWord, comparable, typed_words
from eartune.recognizers.base import BaseListener
from eartune.recognizers.protocol import Word
from eartune.runs.atomic import replacing_folder, write_lines
from eartune.runs.outputs import CORPUS_FILES
from eartune.scoring import remove_tags
from eartune.scoring.writing import close_up_unspaced, split_words

log = logging.getLogger(__name__)


MAX_CLIP_SECONDS = 30.0
MAX_TRANSCRIPT_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class LeftOut:
    """What lies between two clips: speech, typed words, or both where they didn't match."""

    recording: str
    start: float  # seconds
    end: float
    where: str  # in the transcript
    typed: str
    heard: str


@dataclass
class Alignment(MadeCorpus):
    """How much of the recordings and their transcripts went into the corpus at `path`."""

    words: int = 0
    kept_words: int = 0
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class Aligner:
    """Aligns recordings with one model.

    Args:
        listener: The model.
        languages: The model's code for each language that the corpus states; None to detect it.
        min_score: The least likeness of a clip's letters to those heard.
        encoding: Of transcripts that are not Unicode.
        vad: Whether speech is found by the voice activity detector, or else by its loudness.
        progress: Is told which recording is being heard, and how far.
    """

    listener: BaseListener[Any]
    languages: Mapping[str | None, str | None]
    min_score: float
    encoding: str | None
    vad: bool
    progress: ShowProgress

    def write_corpus(self, splits: Mapping[str, Sequence[Entry]], out: Path) -> Alignment:
        """`out` appears whole, and only if there is a clip to put in it."""
        result = Alignment(out)
        rows = {name: list(self._rows(name, items, result)) for name, items in splits.items()}
        if not result.clips:
            causes = list_problems(result.problems)
            raise EartuneError(
                "Nothing was written: no part of a transcript matched its recording. Check that "
                f"they belong together, and try --language or a larger model.{causes}"
            )
        with replacing_folder(out.resolve(), CORPUS_FILES) as draft:
            for name, own in rows.items():
                if own:
                    write_lines(draft / f"{name}.jsonl", own)
            write_lines(draft / LEFT_OUT_FILE, map(asdict, result.left_out))
        return result

    @property
    def _max_seconds(self) -> float:
        return min(MAX_CLIP_SECONDS, self.listener.limits.max_seconds)

    def _rows(self, split: str, items: Sequence[Entry], result: Alignment) -> Iterator[Row]:
        has_warned = split == "train"
        for number, item in enumerate(items, 1):
            if isinstance(item, Problem):
                result.problems.append(Problem(item.where, item.problem, item.usable))
                _warn_of(item)
                continue
            try:
                recording = _with_duration(item)
                # Timed clips need no aligning, and to drop hard ones would flatter a score.
                is_short = recording.duration <= self._max_seconds
                if is_short and (item.is_segment or split != "train"):
                    result.clips += 1
                    yield manifest_row(item)
                    continue
                if not has_warned:
                    has_warned = True
                    log.warning(
                        f"{split} keeps only what the model matches, which flatters its scores."
                    )
                title = f"{split} {number}/{len(items)} {Path(item.audio).name}"
                yield from self._align(recording, title, result)
            except EartuneError as error:
                result.problems.append(Problem(item.where, str(error), usable=False))
                _warn_of(result.problems[-1])

    def _align(self, recording: Utterance, title: str, result: Alignment) -> Iterator[Row]:
        words = typed_words(self._lines(recording))
        span = recording.start, recording.start + recording.duration
        bursts: list[Burst] = []
        language = self.languages[recording.language]
        pieces = cut_into_pieces(
            recording.audio, span, self._max_seconds, recording.channel, self.vad
        )
        for piece, heard, _ in hear_pieces(self.listener, pieces, language, timed=True):
            bursts += _bursts_of(piece, heard.words)
            self.progress(title, piece.end - recording.start, recording.duration)
        limits, clips = self.listener.limits, []
        for match in match_clips(words, bursts, self._max_seconds, self.min_score):
            clip = _clip_of(match, recording, words, bursts)
            if limits.count_tokens(clip.text) <= limits.max_tokens:
                clips.append((match, clip))

        result.recordings += 1
        result.clips += len(clips)
        result.seconds += recording.duration
        result.kept_seconds += sum(clip.duration for _, clip in clips)
        result.words += len(words)
        result.kept_words += sum(len(match.words) for match, _ in clips)
        result.left_out += _left_out([match for match, _ in clips], recording, words, bursts)
        for match, clip in clips:
            yield manifest_row(clip, score=round(match.score, 3), aligned=True)

    def _lines(self, recording: Utterance) -> list[tuple[int, str]]:
        """A transcript's own file is read again, since its line breaks say where to cut."""
        if len(recording.text) > MAX_TRANSCRIPT_CHARACTERS:
            raise EartuneError(
                f"the transcript is over the limit of {MAX_TRANSCRIPT_CHARACTERS:,} characters; "
                "split it and its recording"
            )
        file, _, line = recording.where.rpartition(":")
        if line == "1" and file.lower().endswith(sidecar.SUFFIXES) and not recording.is_segment:
            lines = list(read_lines(Path(file), self.encoding))
            if " ".join(text for _, text in lines).split() == recording.text.split():
                return lines
        return [(int(line) if line.isdecimal() else 1, recording.text)]


def _warn_of(problem: Problem) -> None:
    log.warning(printable(f"{problem.where}: {problem.problem}"))


def _with_duration(recording: Utterance) -> Utterance:
    if recording.source is not None:
        raise EartuneError("its audio is no plain file, so a corpus can't refer to parts of it")
    available = length_seconds(recording.audio) - recording.start
    stated = recording.duration if recording.is_segment else 0
    return replace(recording, duration=min(stated or available, available))


def _clip_of(
    match: Match, recording: Utterance, words: Sequence[TypedWord], bursts: Sequence[Burst]
) -> Utterance:
    start, end = bursts[match.bursts[0]].start, bursts[match.bursts[-1]].end
    labels = {words[index].speaker for index in match.words}
    return replace(
        recording,
        id="",
        text=_text_of(words, match.words),
        start=round(start, 3),
        duration=round(end, 3) - round(start, 3),
        speaker=(labels.pop() or recording.speaker) if len(labels) == 1 else None,
        is_segment=True,
    )


def _text_of(words: Sequence[TypedWord], indices: range) -> str:
    return "".join(words[index].text for index in indices).strip()


def _left_out(
    matches: Sequence[Match],
    recording: Utterance,
    words: Sequence[TypedWord],
    bursts: Sequence[Burst],
) -> Iterator[LeftOut]:
    file = recording.where.rpartition(":")[0]
    word_at = burst_at = 0
    at_the_end = Match(range(len(words), len(words)), range(len(bursts), len(bursts)), 0.0)
    for match in (*matches, at_the_end):
        typed = _text_of(words, range(word_at, match.words.start))
        skipped = bursts[burst_at : match.bursts.start]
        heard = " ".join(burst.text for burst in skipped if burst.keys)
        if typed or heard:
            here = bursts[burst_at - 1].end if burst_at else recording.start
            start, end = (skipped[0].start, skipped[-1].end) if skipped else (here, here)
            word = words[min(word_at, len(words) - 1)] if words else None
            where = f"{file}:{word.line}" if word else recording.where
            yield LeftOut(recording.audio, round(start, 3), round(end, 3), where, typed, heard)
        word_at, burst_at = match.words.stop, match.bursts.stop


def _bursts_of(piece: Piece, words: Sequence[Word]) -> list[Burst]:
    """Between two words, the piece is cut at the longest pause, if there is one."""
    if not remove_tags(" ".join(word.text for word in words)):
        words = []  # Whisper's [Music]
    bursts, own = [], list[Word]()
    start, pause_seconds = piece.start, piece.pause_before_seconds
    for word in words:
        if own and (between := pauses_between(own[-1], word, piece.pauses)):
            seconds, began, ended = max((ended - began, began, ended) for began, ended in between)
            margin = min(PIECE_MARGIN_SECONDS, seconds / 2)
            bursts.append(_burst(start, began + margin, pause_seconds, own))
            start, pause_seconds, own = ended - margin, seconds, []
        own.append(word)
    return [*bursts, _burst(start, piece.end, pause_seconds, own)]


def _burst(start: float, end: float, pause_seconds: float, words: Sequence[Word]) -> Burst:
    text = " ".join(word.text for word in words)
    keys = tuple(filter(None, map(comparable, split_words(text))))
    return Burst(start, end, pause_seconds, close_up_unspaced(text), keys)
