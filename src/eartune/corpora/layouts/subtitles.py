"""A folder of long recordings, each with an .srt or .vtt of the same name. A cue is a clip."""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from eartune.corpora.audio_paths import audio_files_in, composed, files_in
from eartune.corpora.fields import (
    BadValueError,
    clean_label,
    clean_text,
    clip_span,
    id_from_file,
    parse_seconds,
    shorten,
)
from eartune.corpora.layouts.rolling_captions import Cue, unrolled
from eartune.corpora.records import Problem, ReadOptions, Utterance
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

SUFFIXES = (".srt", ".vtt")

_LANGUAGE_TAG = re.compile(r"(.+)\.([a-z]{2,3}(?:[-_][A-Za-z\d]{2,12}){0,3})")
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
    subtitles_of = subtitles_beside(folder)
    choices = {audio: subtitles_of(audio) for audio in audio_files_in(folder)}
    if path != folder:
        stems = (composed(path.stem), composed(Path(path.stem).stem))
        audio = next((a for stem in stems for a in choices if composed(a.stem) == stem), None)
        if audio is None:
            raise EartuneError(f"{path} has no recording of the same name beside it.")
        yield from _clips(path, str(audio.absolute()), options)
        return
    asked = (options.language or "").lower().replace("_", "-")
    has_asked = any(_tags_for(asked, files) for files in choices.values())
    for audio, files in choices.items():
        tags = _tags_for(asked, files) or ([""] if "" in files else list(files))
        names = ", ".join(files[tag].name for tag in tags)
        is_other_language = bool(asked) and tags != [""] and not _tags_for(asked, files)
        if not files:
            yield Problem(str(audio), "has no .srt or .vtt of the same name", usable=False)
        elif is_other_language and has_asked:
            yield Problem(str(audio), f"has no subtitles in {asked}, only {names}", usable=False)
        elif len({tag.partition("-")[0] for tag in tags}) > 1:
            raise EartuneError(
                f"{audio} has subtitles in several languages: {names}. Choose the one that is "
                f"spoken with data.language (--language), such as {tags[0]}."
            )
        else:
            if is_other_language:
                doubt = f"its name gives another language than {asked}; it may be a translation"
                yield Problem(str(files[tags[0]]), doubt, usable=True)
            if tags[0]:
                options.log.say(f"The subtitles are those marked .{tags[0]}.")
            yield from _clips(files[tags[0]], str(audio.absolute()), options)


def subtitles_beside(folder: Path) -> Callable[[Path], dict[str, Path]]:
    """A look-up from talk.wav to its subtitles by their language tags: "" for talk.srt."""
    by_stem: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in files_in(folder, SUFFIXES):  # in order, so that .srt wins over .vtt
        by_stem[stem := composed(file.stem)].setdefault("", file)
        if tagged := _LANGUAGE_TAG.fullmatch(stem):
            by_stem[tagged[1]].setdefault(tagged[2].lower().replace("_", "-"), file)

    def find(audio: Path) -> dict[str, Path]:
        return by_stem.get(composed(audio.name)) or by_stem.get(composed(audio.stem)) or {}

    return find


def _tags_for(language: str, files: dict[str, Path]) -> list[str]:
    """Those of the language, its very tag first: `en` also takes `en-GB`."""
    base = language.partition("-")[0]
    tags = [tag for tag in files if base and tag.partition("-")[0] == base]
    return sorted(tags, key=lambda tag: (tag != language, tag))


def _clips(path: Path, audio: str, options: ReadOptions) -> Iterator[Utterance | Problem]:
    options.log.files.add(str(path))
    assumed: list[Problem] = []
    cues = []
    for number, lines in _blocks(read_lines(path, options.encoding, assumed.append)):
        try:
            cues.append(_cue(lines, f"{path}:{number}"))
        except BadValueError as error:
            yield Problem(f"{path}:{number}", str(error), usable=False)
    for cue in unrolled(cues, options.log):
        yield Utterance(
            id=id_from_file(audio, cue.start),
            audio=audio,
            text=" ".join(cue.lines),
            duration=round(cue.end - cue.start, 6),
            start=cue.start,
            speaker=cue.speaker,
            where=cue.where,
            is_segment=True,
        )
    yield from assumed


def _cue(lines: list[str], where: str) -> Cue:
    timing = _TIMING.fullmatch(lines[0])
    if timing is None:
        raise BadValueError(
            f"expected times such as 00:01:02,500 --> 00:01:04,000, not {shorten(lines[0])}"
        )
    start, duration, _ = clip_span(
        parse_seconds(timing[1], "start"), None, parse_seconds(timing[2], "end")
    )
    marked_up = "\n".join(lines[1:])
    voice = _VOICE.search(marked_up)
    texts = map(clean_text, html.unescape(_MARKUP.sub("", marked_up)).split("\n"))
    speaker = clean_label(voice[1]) if voice else None
    return Cue(start, start + duration, list(filter(None, texts)), speaker, where)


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
