"""CSV and TSV with a header: Hugging Face audiofolder, SpeechBrain, Common Voice, your own."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from eartune.corpora.audio_paths import AudioLocator, is_audio
from eartune.corpora.columns import column_key, match_columns
from eartune.corpora.layouts.nesting import ObjectReader, is_segment_key, parse_cell
from eartune.corpora.layouts.rows import RowReader, with_channels
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.corpora.text_files import MAX_LINE_CHARACTERS, read_lines
from eartune.errors import EartuneError

DELIMITERS = ("\t", ",", ";", "|")
MAX_LINES_ABOVE_HEADER = 50
MAX_LINES_IN_A_ROW = 50
OPTIONAL_FIELDS = ("channel", "split", "model_labelled")  # a row may end before these

_ESCAPE = re.compile(r'\\(["\\])')
# A cell may hold all the segments of a recording, and the module's limit is only 128 KiB.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: Sequence[str]
    columns: dict[str, str]
    is_quoted: bool

    @property
    def is_complete(self) -> bool:
        return "audio" in self.columns and self.has_text

    @property
    def has_text(self) -> bool:
        return "text" in self.columns or any(map(is_segment_key, self.names))

    @property
    def is_common_voice(self) -> bool:
        is_scripted = {"clientid", "path", "sentence"} <= set(map(column_key, self.names))
        return self.delimiter == "\t" and (is_scripted or self.is_spontaneous_speech)

    @property
    def is_spontaneous_speech(self) -> bool:
        """Common Voice's releases of answers to prompts."""
        return {"clientid", "audiofile", "transcription"} <= set(map(column_key, self.names))


def find_header(lines: Iterable[str], options: ReadOptions) -> Header | None:
    """The first line that names the audio and the text, else the one that comes closest."""
    candidates = []
    for number, line in enumerate(islice(lines, MAX_LINES_ABOVE_HEADER), 1):
        for delimiter in DELIMITERS if line.strip() else ():
            cells = _quoted_cells(line, delimiter) or line.split(delimiter)
            names = [cell.strip() for cell in cells]
            columns = match_columns(names, options)
            header = Header(number, delimiter, names, columns, is_quoted='"' in line)
            if header.is_complete:
                return header
            candidates.append(header)
    return max(candidates, key=lambda h: (len(h.columns), len(h.names) > 1), default=None)


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    return _read(path, options, is_common_voice=False)


def read_common_voice(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """Its quotes are part of the sentence, and often unbalanced: one line is one clip."""
    durations_path = path.with_name("clip_durations.tsv")
    options.log.files.add(str(durations_path))
    seconds_of = _common_voice_durations(durations_path, options.encoding)
    for item in _read(path, options, is_common_voice=True):
        if seconds_of and isinstance(item, Utterance) and not item.duration:
            yield replace(item, duration=seconds_of.get(item.audio.rpartition("/")[2], 0.0))
        else:
            yield item


def clips_of_cells(
    rows: Iterable[tuple[str, Sequence[str]]],
    header: Header,
    header_place: str,
    locator: AudioLocator,
    options: ReadOptions,
) -> Iterator[Entry]:
    """The clips of the rows below a header. Each row comes with its place, for messages."""
    names, columns = header.names, header.columns
    reader = RowReader(names, columns, options)
    has_segments = any(map(is_segment_key, names))
    if reader.missing and not has_segments:
        advice = "" if columns else ", or add a header line such as file_name,text"
        raise EartuneError(f"{header_place}: the header has {reader.missing}{advice}.")
    for name in columns.values():
        if [column_key(other) for other in names].count(column_key(name)) > 1:
            raise EartuneError(f"{header_place}: two columns are named {name!r}; rename one.")
    objects = ObjectReader(options, locator.locate)
    needed = [name for field, name in columns.items() if field not in OPTIONAL_FIELDS]
    least, width = 1 + max(map(names.index, needed), default=0), len(names)

    def clips_and_channels() -> Iterator[tuple[Entry, object]]:
        for where, cells in rows:
            joined = "".join(cells)
            if not joined.strip() or cells == names:  # joined files repeat the header
                continue
            if len(cells) < least or "".join(cells[width:]).strip():
                problem = f"expected {width} fields, as in the header, but found {len(cells)}"
                if len(cells) > width:
                    problem += f"; put double quotes round a field that holds {header.delimiter!r}"
                yield Problem(where, problem, usable=False), None
            elif reader.missing or "[{" in joined or (has_segments and "[" in joined):
                row = dict(zip(names, map(parse_cell, cells), strict=False))
                yield from objects.read(row, where)
            else:
                options.log.say(reader.description)
                yield reader.read(dict(zip(names, cells, strict=False)), where, locator.locate)

    return with_channels(clips_and_channels(), options)


def _read(path: Path, options: ReadOptions, is_common_voice: bool) -> Iterator[Entry]:
    lines = read_lines(path, options.encoding, options.log)
    head = list(islice(lines, MAX_LINES_ABOVE_HEADER))
    header = find_header((line for _, line in head), options)
    if header is None:
        return
    is_spontaneous = is_common_voice and header.is_spontaneous_speech
    # A quoted header means that a spreadsheet saved the file, by its own rules.
    literal_quotes = is_common_voice and not (header.is_quoted or is_spontaneous)
    if literal_quotes and "translation" in header.names:  # CoVoST escapes its quotes
        lines = ((n, _ESCAPE.sub(r"\1", line)) for n, line in chain(head, lines))
        head = list(islice(lines, MAX_LINES_ABOVE_HEADER))
    numbered = _rows(chain(head[header.line :], lines), header, literal_quotes)
    rows = ((f"{path}:{number}", cells) for number, cells in numbered)
    locator = AudioLocator(path, options)
    for item in clips_of_cells(rows, header, f"{path}:{header.line}", locator, options):
        if is_spontaneous and isinstance(item, Utterance) and not item.text:
            options.log.left_out["rows that nobody has transcribed yet"] += 1
        else:
            yield item


def _rows(
    lines: Iterator[tuple[int, str]], header: Header, literal_quotes: bool
) -> Iterator[tuple[int, list[str]]]:
    """Split rows as the csv module does, except that a stray quote never swallows later rows."""
    ahead: deque[tuple[int, str]] = deque()
    while numbered := ahead.popleft() if ahead else next(lines, None):
        number, line = numbered
        cells = None
        if '"' in line and not literal_quotes:
            cells = _quoted_cells(line, header.delimiter)
            if cells is None:
                ahead.extend(islice(lines, MAX_LINES_IN_A_ROW - len(ahead)))
                cells = _continued_cells(line, ahead, header)
        yield number, cells or line.split(header.delimiter)


def _continued_cells(line: str, ahead: deque[tuple[int, str]], header: Header) -> list[str] | None:
    """Read a row with line breaks inside quotes, and take its further lines out of `ahead`."""
    audio_index = header.names.index(header.columns.get("audio", header.names[0]))
    has_audio = any(map(_names_audio, line.split(header.delimiter)))
    for count, (_, following) in enumerate(ahead, 1):
        alone = following.split(header.delimiter)
        if has_audio and len(alone) >= len(header.names) and _names_audio(alone[audio_index]):
            return None  # each line is a row of its own
        line += f"\n{following}"
        cells = _quoted_cells(line, header.delimiter)
        if cells and len(cells) == len(header.names):
            for _ in range(count):
                ahead.popleft()
            return cells
    return None


def _names_audio(cell: str) -> bool:
    return is_audio(cell.strip(' "'))


def _quoted_cells(text: str, delimiter: str) -> list[str] | None:
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _common_voice_durations(path: Path, encoding: str | None) -> dict[str, float]:
    """Recent releases list them in milliseconds, which saves opening a million MP3s."""
    lines = read_lines(path, encoding) if path.is_file() else ()
    rows = (line.partition("\t") for _, line in lines)
    return {name: int(ms) / 1000 for name, _, ms in rows if ms.isdecimal() and len(ms) < 10}
