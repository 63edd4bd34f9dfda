"""A folder of long recordings, each with an .srt or .vtt of the same name. A cue is a clip."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from eartune.corpora.audio_paths import audio_files_in, files_beside
from eartune.corpora.fields import (
    BadValueError,
    clean_label,
    clean_text,
    clip_span,
    id_from_file,
    parse_seconds,
    shorten,
)
from eartune.corpora.records import Problem, ReadOptions, Utterance
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

SUFFIXES = (".srt", ".vtt")

_TIMING = re.compile(r"(\d[\d:.,]{2,15})\s*--?>\s*(\d[\d:.,]{2,15})(?:\s.*)?")
_VOICE = re.compile(r"<v(?:\.[\w.]+)? ([^<>]+)>")
# Only the formats' own markup, so that tags such as <unk> reach the transcript.
_MARKUP = re.compile(
    r"</?(?:[ibucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE
)
_NOT_CUES = ("WEBVTT", "NOTE", "STYLE", "REGION")


def read(path: Path, options: ReadOptions) -> Iterator[Utterance | Problem]:
    """`path` is a folder, or one subtitle file."""
    folder = path if path.is_dir() else path.parent
    subtitles_of = files_beside(folder, SUFFIXES, with_language=True)
    recordings = audio_files_in(folder)
    if path == folder:
        pairs = [(audio, subtitles_of(audio)) for audio in recordings]
    else:
        stems = (path.stem, Path(path.stem).stem)
        pairs = [(audio, path) for stem in stems for audio in recordings if audio.stem == stem]
        if not pairs:
            raise EartuneError(f"{path} has no recording of the same name beside it.")
        del pairs[1:]
    for audio, subtitles in pairs:
        if subtitles is None:
            yield Problem(str(audio), "has no .srt or .vtt of the same name", usable=False)
        else:
            yield from _clips(subtitles, str(audio.absolute()), options.encoding)


def _clips(path: Path, audio: str, encoding: str | None) -> Iterator[Utterance | Problem]:
    assumed: list[Problem] = []
    for number, lines in _blocks(read_lines(path, encoding, assumed.append)):
        where = f"{path}:{number}"
        try:
            timing = _TIMING.fullmatch(lines[0])
            if timing is None:
                raise BadValueError(
                    f"expected times such as 00:01:02,500 --> 00:01:04,000, not {shorten(lines[0])}"
                )
            start, duration, _ = clip_span(
                parse_seconds(timing[1], "start"), None, parse_seconds(timing[2], "end")
            )
        except BadValueError as error:
            yield Problem(where, str(error), usable=False)
            continue
        marked_up = " ".join(lines[1:])
        voice = _VOICE.search(marked_up)
        yield Utterance(
            id=id_from_file(audio, start),
            audio=audio,
            text=clean_text(html.unescape(_MARKUP.sub("", marked_up))),
            duration=duration,
            start=start,
            speaker=clean_label(voice[1]) if voice else None,
            where=where,
            is_segment=True,
        )
    yield from assumed


def _blocks(numbered_lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
    """Each cue from its line of times on. Blank lines may be missing, or doubled.

    pysubs2 would add cue names, notes and mistimed cues to the text of the cue before them.
    """
    lines = [(number, line.strip()) for number, line in numbered_lines]
    start, block, in_comment = 0, list[str](), False
    for index, (number, line) in enumerate(lines):
        if not line:
            continue
        after_blank = index == 0 or not lines[index - 1][1]
        before_times = index + 1 < len(lines) and _has_times(lines[index + 1][1])
        if _has_times(line):
            if block:
                yield start, block
            start, block, in_comment = number, [line], False
        elif after_blank and line.split()[0] in _NOT_CUES and len(block) != 1:
            in_comment = True
        elif before_times and (after_blank or line.isdecimal()):
            continue  # the next cue's number or name
        elif line.isdecimal() and after_blank and len(block) != 1:
            continue  # a number, in a file that has a blank line after every line
        elif in_comment and not after_blank:
            continue
        elif block and (len(block) == 1 or not after_blank):
            block.append(line)
        else:  # text without times
            if block:
                yield start, block
            start, block, in_comment = number, [line], False
    if block:
        yield start, block


def _has_times(line: str) -> bool:
    return _TIMING.fullmatch(line) is not None or ("-->" in line and line[0].isdecimal())
