"""The one place that turns a text file, as people really save it, into lines."""

import codecs
import gzip
import io
import logging
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

import chardet

from eartune.console import printable
from eartune.corpora.records import Misreading, Problem
from eartune.errors import EartuneError

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 2_000_000
MAX_FILE_BYTES = 2 << 30  # after unzipping
MAX_IN_MEMORY_BYTES = 256 << 20  # for what cannot be read line by line
CHUNK_BYTES = 1 << 16
SAMPLE_BYTES = 2 * CHUNK_BYTES
# A guess among code pages is only offered, never used: it takes short Western texts for others.
ASSUMED_ENCODING = "windows-1252"
ASSUMPTION = f"not Unicode, so {ASSUMED_ENCODING} was assumed"
WORDS_SHOWN = 3

Report: TypeAlias = Callable[[Problem], None]

_ADVICE = "Name the file's encoding with data.encoding (--encoding), or save it as UTF-8."
_SPREADSHEET_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# The second byte of a Chinese or Japanese character may look like an ASCII symbol.
_WORD = re.compile(rb"(?:[A-Za-z]|[\x80-\xff][\x40-\x7e]?){1,30}")
# Undecodable bytes become a character that no text holds, so that their line can be named.
_UNDECODABLE = "\ud800"
_MARK_UNDECODABLE = "eartune.mark"
codecs.register_error(
    _MARK_UNDECODABLE, lambda error: (_UNDECODABLE, cast(UnicodeDecodeError, error).end)
)


def log_problem(problem: Problem) -> None:
    log.warning(printable(f"{problem.where}: {problem.problem}"))


def read_lines(
    path: Path, encoding: str | None = None, report: Report = log_problem
) -> Iterator[tuple[int, str]]:
    """Every line with its number from 1, without its ending.

    Args:
        path: A text file, which may be gzipped or a pipe.
        encoding: The encoding to use if the file is not Unicode.
        report: Is given a problem if the file is not Unicode and `encoding` is None.
    """
    return _lines(path, encoding, report, MAX_FILE_BYTES, MAX_LINE_CHARACTERS)


def keyed_lines(
    path: Path, encoding: str | None = None, report: Report = log_problem
) -> Iterator[tuple[int, str, str]]:
    """The line number, the id and the rest, for each line that is not blank."""
    for number, line in read_lines(path, encoding, report):
        if parts := line.split(maxsplit=1):
            yield number, parts[0], parts[1].strip() if len(parts) > 1 else ""


def read_text(path: Path, encoding: str | None = None, report: Report = log_problem) -> str:
    """A whole file, for formats that are not made of lines."""
    lines = _lines(path, encoding, report, MAX_IN_MEMORY_BYTES, MAX_IN_MEMORY_BYTES)
    return "\n".join(line for _, line in lines)


def peek_lines(path: Path, encoding: str | None = None) -> list[str]:
    """The first lines, decoded loosely: enough to tell a layout. Empty if it isn't text."""
    try:
        with _opened(path) as file:
            head = file.read(SAMPLE_BYTES)
    except EartuneError:
        return []
    text = head[:CHUNK_BYTES].decode(_encoding_and_guess(head, encoding)[0], errors="replace")
    return [] if "\0" in text[:256] else re.split(r"\r\n|\r|\n", text.lstrip("\ufeff"))


def check_encoding_name(encoding: str | None, path: Path) -> None:
    """Refuse a name that is no text encoding. `path` is what it was given for."""
    try:
        if encoding is not None:
            b"text".decode(encoding, errors=_MARK_UNDECODABLE)
    except (LookupError, ValueError):
        raise EartuneError(
            f"Cannot read {path}: there is no encoding {encoding!r}. Set data.encoding "
            "(--encoding) to a name such as windows-1250, windows-1251 or shift_jis."
        ) from None


def _lines(
    path: Path, encoding: str | None, report: Report, max_bytes: int, max_characters: int
) -> Iterator[tuple[int, str]]:
    check_encoding_name(encoding, path)
    with _opened(path) as file, io.TextIOWrapper(file, "utf-8") as text:

        def decoded(name: str) -> Iterator[tuple[int, str]]:
            text.seek(0)
            text.reconfigure(encoding=name, errors=_MARK_UNDECODABLE)
            # Unlike str.splitlines, this doesn't break at the separators that transcripts may hold.
            return enumerate(iter(lambda: text.readline(max_characters + 1), ""), 1)

        sample = _sample(file, path, max_bytes)
        used, guess = _encoding_and_guess(sample, encoding)
        assumed_at = None
        if encoding is None and used == ASSUMED_ENCODING and not sample.isascii():
            # In a file that joins two encodings, this is the line to mend.
            first = next((number for number, line in decoded("utf-8") if _UNDECODABLE in line), 1)
            assumed_at = f"{path}:{first}"
            report(Misreading(assumed_at, _describe_assumption(sample, guess), about="encoding"))
        for number, line in decoded(used):
            if "\0" in line:
                raise EartuneError(
                    f"{path}:{number}: a zero byte, so this is damaged or is not a text file."
                )
            if _UNDECODABLE in line:
                place = f"{path}:{number}: the line"
                if assumed_at:
                    place = f"{assumed_at}: {ASSUMPTION}, but line {number}"
                hint = f" (the file looks like {guess})" if guess else ""
                raise EartuneError(f"{place} is not valid {used}{hint}. {_ADVICE}")
            if len(line) > max_characters:
                raise EartuneError(
                    f"{path}:{number}: the line is over the limit of {max_characters:,} "
                    "characters. Put one clip on each line."
                )
            yield number, line.rstrip("\n").lstrip("\ufeff")  # joined files have several marks


def _sample(file: BinaryIO, path: Path, max_bytes: int) -> bytes:
    """Read the part that shows the encoding: where the file stops being ASCII, else its start."""
    if file.read(4) in _SPREADSHEET_STARTS:
        raise EartuneError(f"{path} is a spreadsheet or an archive. Save it as CSV (UTF-8).")
    file.seek(0)
    # To the end, so that a file over the limit is refused before any line of it is used.
    chunks = enumerate(_chunks(file, path, max_bytes))
    first = min((index for index, chunk in chunks if not chunk.isascii()), default=0)
    file.seek(first * CHUNK_BYTES)
    return file.read(SAMPLE_BYTES)


def _encoding_and_guess(sample: bytes, encoding: str | None) -> tuple[str, str | None]:
    """Return the encoding to read in and, if the file is not Unicode, the one it looks like."""
    guess = chardet.detect(
        sample * 5 if len(sample) < 10 else sample,  # it needs five characters to see UTF-16
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=SAMPLE_BYTES - 1,  # tells it that a full sample may end within a character
        prefer_superset=False,
        compat_names=False,
    )["encoding"]
    if guess and guess.startswith(("ascii", "utf-8", "utf-16", "utf-32")):
        return guess.removesuffix("-sig"), None
    return encoding or ASSUMED_ENCODING, guess


def _describe_assumption(sample: bytes, guess: str | None) -> str:
    """Show some words as they were read, preferring those that the guess would read otherwise."""
    readings = {
        word.decode(ASSUMED_ENCODING, "replace"): word.decode(guess or ASSUMED_ENCODING, "replace")
        for word in _WORD.findall(sample)
        if not word.isascii()
    }
    doubtful = [word for word, other in readings.items() if word != other][:WORDS_SHOWN]
    shown = " ".join(doubtful or list(readings)[:WORDS_SHOWN])
    other = " ".join(readings[word] for word in doubtful)
    return (
        f"{ASSUMPTION}, which gives {shown!r}"
        + (f" ({guess} would give {other!r})" if doubtful else "")
        + "; name the right encoding with data.encoding (--encoding)"
    )


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as raw:
            if path.is_file():
                file: BinaryIO = raw
                _refuse_oversize(path.stat().st_size, MAX_FILE_BYTES, path)
            else:  # a pipe can be read only once
                file = io.BytesIO(b"".join(_chunks(raw, path, MAX_IN_MEMORY_BYTES)))
            is_zipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise EartuneError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except UnicodeError as error:  # utf-16 or utf-32 was named, and the file has no byte-order mark
        raise EartuneError(f"Cannot read {path}: {error}. {_ADVICE}") from None
    except OSError as error:
        raise EartuneError(f"Cannot read {path}: {error.strerror or error}.") from None


def _chunks(file: BinaryIO, path: Path, max_bytes: int) -> Iterator[bytes]:
    size_bytes = 0
    while chunk := file.read(CHUNK_BYTES):
        size_bytes += len(chunk)
        _refuse_oversize(size_bytes, max_bytes, path)
        yield chunk


def _refuse_oversize(size_bytes: int, limit_bytes: int, path: Path) -> None:
    if size_bytes > limit_bytes:
        raise EartuneError(
            f"{path} is over the limit of {limit_bytes >> 20:,} MiB. Split it into smaller files."
        )
