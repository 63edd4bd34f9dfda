"""fairseq's manifest: a folder, then a path and a count of samples on each line.

The transcripts are in a file of the same name, line for line.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from eartune.corpora.audio_paths import AudioLocator, is_audio
from eartune.corpora.fields import BadValueError, clean_text, header_of, id_from_file
from eartune.corpora.records import UNKNOWN_DURATION, Entry, Problem, ReadOptions, Utterance
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

TEXT_SUFFIXES = (".wrd", ".ltr")
ROWS_PROBED = 20  # for the sample rate

_ROW = re.compile(r"\s*(\S.*?) *\t *(\d{1,12})\s*")


def is_one(path: Path, lines: list[str]) -> bool:
    """Tell it by its lines, or else by its transcripts, so that no count passes for a word."""
    rows = [row for line in lines[1:] if (row := _ROW.fullmatch(line)) and is_audio(row[1])]
    if rows and 2 * len(rows) >= len(lines) and "\t" not in lines[0].strip():
        return True
    lists_audio = any(is_audio(line.partition("\t")[0].strip()) for line in lines)
    return lists_audio and path.suffix == ".tsv" and bool(_transcripts_beside(path))


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    beside = _transcripts_beside(path)
    if not beside:
        raise EartuneError(
            f"{path} is fairseq's list of audio, but has no transcripts. Put them beside it in "
            f"{path.stem}.wrd, a line for each clip."
        )
    options.log.files.update(map(str, beside))
    options.log.say(f"The transcripts are the lines of the {beside[0].suffix} file.")
    rows = (row for row in read_lines(path, options.encoding, options.log) if row[1].strip())
    top = next(rows, (0, ""))[1].strip()
    # If that folder was another machine's, the paths are looked for as any others are.
    is_here = options.audio_root is not None or (path.parent / top[:1000]).is_dir()
    prefix, locator, rate_hz = f"{top}/" * is_here, AudioLocator(path, options), 0
    texts = read_lines(beside[0], options.encoding, options.log)
    for count, (row, line) in enumerate(zip_longest(rows, texts)):
        if line is None or (row is None and line[1].strip()):
            raise EartuneError(
                f"{beside[0]} has {'more' if line else 'fewer'} lines than {path} has clips, so "
                "they can't be paired. Give each clip one line in both."
            )
        if row is None:
            continue
        where, text = f"{path}:{row[0]}", line[1]
        try:
            if not (fields := _ROW.fullmatch(row[1])):
                raise BadValueError("expected a path, a tab and a count of samples")
            audio = locator.locate(prefix + fields[1])
        except BadValueError as error:
            yield Problem(where, str(error), usable=False)
            continue
        if not rate_hz and count < ROWS_PROBED:
            with suppress(BadValueError):
                rate_hz = header_of(audio).rate_hz
        if beside[0].suffix == ".ltr":
            text = "".join(text.split()).replace("|", " ")
        seconds = round(int(fields[2]) / rate_hz, 6) if rate_hz else UNKNOWN_DURATION
        yield Utterance(id_from_file(audio), audio, clean_text(text), seconds, where=where)


def _transcripts_beside(path: Path) -> list[Path]:
    return [file for file in map(path.with_suffix, TEXT_SUFFIXES) if file.is_file()]
