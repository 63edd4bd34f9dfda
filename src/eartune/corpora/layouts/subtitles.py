"""A folder of long recordings, each with an .srt or .vtt of the same name. A cue is a clip."""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from eartune.corpora.audio_paths import audio_files_in, composed, files_in
from eartune.corpora.fields import BadValueError, clean_text, parse_span, segment, shorten
from eartune.corpora.marks import speakers_among, split_at_colon
from eartune.corpora.records import Entry, Problem, ReadingLog, ReadOptions
from eartune.corpora.text_files import peek_lines, read_lines
from eartune.errors import EartuneError
from eartune.scoring.writing import main_language

SUFFIXES = (".srt", ".vtt")

_LANGUAGE_TAG = re.compile(r"(.+)\.([a-z]{2,3}(?:[-_][A-Za-z\d]{2,12}){0,3})")
_TIMING = re.compile(r"(\d[\d:.,]{2,15})\s*--?>\s*(\d[\d:.,]{2,15})(?:\s.*)?")
_VOICE = re.compile(r"<v(?:\.[\w.]+)? ([^<>]+)>")
# Only the formats' own markup, so that tags such as <unk> reach the transcript.
_MARKUP = re.compile(
    r"<r[tp](?:[ .][^<>]*)?>[^<>]*"  # with the reading that it prints above a word
    r"|</?(?:[ibucv]|font|lang|ruby|r[tpb])(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}",
    re.IGNORECASE,
)
_SOUND = re.compile(r"[(（*]([^()（）*]{1,60})[)）*]|[♪♫\s]+")  # a caption such as (door slams)
_STATED_LANGUAGE = re.compile(r"Language: *(\S+)")
_NOT_CUES = ("WEBVTT", "NOTE", "STYLE", "REGION")

MAX_HOLD_SECONDS = 0.05  # YouTube holds a finished line for 10 ms before it scrolls
MIN_ROLLING_SHARE = 0.3  # of the cues; a chorus repeats fewer of its lines in this way


class Cue(NamedTuple):
    start: float  # seconds
    end: float
    lines: list[str]
    speaker: str | None
    where: str


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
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
    spoken = "en" if options.translate else options.language
    asked = (options.tier or spoken or "").lower().replace("_", "-")
    has_asked = any(_tags_for(asked, files) for files in choices.values())
    for audio, files in choices.items():
        tags = _tags_for(asked, files) or ([""] if "" in files else list(files))
        stated = {tag: tag or _language_in_header(files[tag], options) for tag in tags}
        names = ", ".join(files[tag].name for tag in tags)
        if not files:
            yield Problem(str(audio), "has no .srt or .vtt of the same name", usable=False)
        elif len({tag.partition("-")[0] for tag in tags}) > 1 and not has_asked:
            raise EartuneError(
                f"{audio} has subtitles in several languages: {names}. Choose the one that is "
                f"spoken with data.language (--language), such as {tags[0]}."
            )
        elif asked and (tag := stated[tags[0]]) and not _tags_for(asked, [tag]):
            advice = f"if they are what is said, set data.tier={tag} (--tier {tag})"
            problem = f"has no subtitles in {asked}, only {names}; {advice}"
            yield Problem(str(audio), problem, usable=False)
        else:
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


def _tags_for(language: str, tags: Iterable[str]) -> list[str]:
    """Return the tags that suit the language, the exact one first: `en` also takes `en-GB`."""

    def base(tag: str) -> str:
        return main_language(tag.partition("-")[0])

    suited = [tag for tag in tags if language and base(tag) == base(language)]
    return sorted(suited, key=lambda tag: (tag != language, tag))


def _language_in_header(path: Path, options: ReadOptions) -> str:
    is_asked = path.suffix.lower() == ".vtt" and (options.language or options.translate)
    head = peek_lines(path, options.encoding)[:4] if is_asked else []
    return next((found[1] for found in map(_STATED_LANGUAGE.fullmatch, head) if found), "")


def _clips(path: Path, audio: str, options: ReadOptions) -> Iterator[Entry]:
    cues = []
    for number, lines in _blocks(read_lines(path, options.encoding, options.log)):
        try:
            cues.append(_cue(lines, f"{path}:{number}"))
        except BadValueError as error:
            yield Problem(f"{path}:{number}", str(error), usable=False)
    spoken = _unrolled(cues, options.log)
    for cue in spoken if options.literal_text else _without_what_is_not_said(spoken, options.log):
        duration = round(cue.end - cue.start, 6)
        yield segment(audio, cue.start, duration, " ".join(cue.lines), cue.speaker, cue.where)


def _without_what_is_not_said(cues: Sequence[Cue], log: ReadingLog) -> Iterator[Cue]:
    """Take speakers' names from the lines, and write the sounds that are described as tags."""
    speakers = speakers_among([cue.lines for cue in cues])
    if speakers:
        log.say("A name and a colon before a caption give its speaker.")
    for cue in cues:
        lines, names = [], set()
        for line in cue.lines:
            name, rest = split_at_colon(line)
            if name in speakers:
                line = rest
                names.add(name)
            sound = _SOUND.fullmatch(line)
            lines.append(f"[{sound[1] or 'music'}]" if sound else line.removeprefix(">>"))
        yield cue._replace(lines=lines, speaker=names.pop() if len(names) == 1 else cue.speaker)


def _cue(lines: list[str], where: str) -> Cue:
    timing = _TIMING.fullmatch(lines[0])
    if timing is None:
        raise BadValueError(
            f"expected times such as 00:01:02,500 --> 00:01:04,000, not {shorten(lines[0])}"
        )
    start, duration = parse_span(timing[1], timing[2])
    marked_up = "\n".join(lines[1:])
    voice = _VOICE.search(marked_up)
    texts = map(clean_text, html.unescape(_MARKUP.sub("", marked_up)).split("\n"))
    speaker = (voice[1].strip() if voice else "") or None
    return Cue(start, start + duration, list(filter(None, texts)), speaker, where)


def _blocks(numbered_lines: Iterator[tuple[int, str]]) -> list[tuple[int, list[str]]]:
    """Group lines into cues, each from its line of times on. Blank lines can't be relied on.

    pysubs2 would add cue names, notes and mistimed cues to the text of the cue before them.
    """
    lines = [(number, line.strip()) for number, line in numbered_lines]
    blocks: list[tuple[int, list[str]]] = []
    in_comment = False
    for index, (number, line) in enumerate(lines):
        if not line:
            continue
        after_blank = index == 0 or not lines[index - 1][1]
        before_times = index + 1 < len(lines) and _has_times(lines[index + 1][1])
        written = len(blocks[-1][1]) if blocks else 0  # lines of the latest block
        if _has_times(line):
            blocks.append((number, [line]))
            in_comment = False
        elif after_blank and line.split()[0] in _NOT_CUES and written != 1:
            in_comment = True
        elif before_times and (after_blank or line.isdecimal()):
            continue  # the next cue's number or name
        elif line.isdecimal() and after_blank and written != 1:
            continue  # a number, in a file that has a blank line after every line
        elif in_comment and not after_blank:
            continue
        elif written and (written == 1 or not after_blank):
            blocks[-1][1].append(line)
        else:  # text without times
            blocks.append((number, [line]))
            in_comment = False
    return blocks


def _has_times(line: str) -> bool:
    return _TIMING.fullmatch(line) is not None or ("-->" in line and line[0].isdecimal())


def _unrolled(cues: Sequence[Cue], log: ReadingLog) -> Sequence[Cue]:
    """Make captions that scroll or grow hold each word once. Others come back as they are."""
    least = max(MIN_ROLLING_SHARE * (len(cues) - 1), 1)
    carried = [0, *(_lines_carried(before, cue) for before, cue in pairwise(cues))]
    if sum(map(bool, carried)) >= least:
        log.say("The captions roll, so each line is taken once, when it first appears.")
        cues = [
            c._replace(lines=c.lines[n:]) for c, n in zip(cues, carried, strict=True) if c.lines[n:]
        ]

    if sum(_grows(before, cue) for before, cue in pairwise(cues)) >= max(len(cues) / 2, 2):
        log.say("The captions grow word by word, so each is taken once it is whole.")
        whole = [cues[0]]
        for before, cue in pairwise(cues):
            whole.append(cue._replace(start=whole.pop().start) if _grows(before, cue) else cue)
        cues = whole

    if sum(_lingers(before, cue) for before, cue in pairwise(cues)) >= max(len(cues) / 2, 2):
        log.say("Each caption stays on while the next is spoken, so it ends where that begins.")
        cut = [a._replace(end=b.start) if _lingers(a, b) else a for a, b in pairwise(cues)]
        cues = [*cut, cues[-1]]
    return cues


def _lines_carried(before: Cue, cue: Cue) -> int:
    """Count how many of the cue's first lines repeat the last ones of the cue before."""
    is_hold = cue.end - cue.start <= MAX_HOLD_SECONDS
    # Any other cue brings a new line, even one that says the same again.
    most = min(len(cue.lines) - (not is_hold), len(before.lines))
    return next((n for n in range(most, 0, -1) if before.lines[-n:] == cue.lines[:n]), 0)


def _grows(before: Cue, cue: Cue) -> bool:
    follows_at_once = abs(cue.start - before.end) <= MAX_HOLD_SECONDS
    return follows_at_once and " ".join(cue.lines).startswith(" ".join([*before.lines, ""]) or " ")


def _lingers(before: Cue, cue: Cue) -> bool:
    overlaps = before.start < cue.start < before.end - MAX_HOLD_SECONDS
    return overlaps and before.speaker == cue.speaker
