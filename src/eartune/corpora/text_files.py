"""The one place that turns a text file, as people really save it, into lines."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse, islice
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import chardet

from eartune.corpora.records import ReadingLog
from eartune.errors import EartuneError

MAX_LINE_CHARACTERS = 2_000_000
MAX_FILE_BYTES = 2 << 30  # after unzipping
MAX_IN_MEMORY_BYTES = 256 << 20  # for what cannot be read line by line
PEEKED_BYTES = 1 << 16
LINES_JUDGED, FILES_JUDGED_TOGETHER = 2_000, 500

_ADVICE = "Name the file's encoding with data.encoding (--encoding), or save it as UTF-8."
_SPREADSHEET_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Undecodable bytes become a character that no text holds, so that their line can be named.
_UNDECODABLE = "\ud800"
_MARK_UNDECODABLE = "eartune.mark"
codecs.register_error(
    _MARK_UNDECODABLE, lambda error: (_UNDECODABLE, cast(UnicodeDecodeError, error).end)
)


def encoding_of(content: bytes, named: str | None = None) -> str:
    """Tell the encoding of some text. One that is `named` applies unless the text is Unicode."""
    if b"\0" not in content[:PEEKED_BYTES]:  # as in UTF-16, whose lines don't end at one byte
        # Lines of plain ASCII show nothing, and would drown the few that do.
        telling = filterfalse(bytes.isascii, io.BytesIO(content))
        if not (content := b"".join(islice(telling, LINES_JUDGED))):
            return "utf-8"
        content += b"\n"  # or a last letter may pass for the start of one in UTF-8
    found = chardet.detect(
        content,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
    )["encoding"]
    is_unicode = found and found.startswith("utf")
    return ((found if is_unicode else named or found) or "utf-8").removesuffix("-sig")


def shared_encoding(paths: Iterable[Path]) -> str | None:
    """Tell the encoding of those files that aren't Unicode, where each alone is too short to."""

    def contents() -> Iterator[bytes]:
        for path in paths:
            with suppress(EartuneError), _opened(path) as file:  # its reader will say why not
                if not encoding_of(content := _head_of(file)).startswith("utf"):
                    yield content

    joined = b"\n".join(islice(contents(), FILES_JUDGED_TOGETHER))
    return encoding_of(joined) if joined else None


def read_lines(
    path: Path, encoding: str | None = None, log: ReadingLog | None = None
) -> Iterator[tuple[int, str]]:
    """Every line with its number from 1, without its ending.

    Args:
        path: A text file, which may be gzipped or a pipe.
        encoding: The encoding to use if the file is not Unicode. By default, it is detected.
        log: Is told of the file and its encoding.
    """
    with _as_text(path, encoding, log, MAX_FILE_BYTES) as text:
        # Unlike str.splitlines, this doesn't break at the separators that transcripts may hold.
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if "\0" in line or _UNDECODABLE in line:
                raise _not_text(line, f"{path}:{number}", text.encoding)
            if len(line) > MAX_LINE_CHARACTERS:
                raise EartuneError(
                    f"{path}:{number}: the line is over the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters. Put one clip on each line."
                )
            yield number, line.rstrip("\n").lstrip("\ufeff")  # joined files have several marks


def keyed_lines(
    path: Path, encoding: str | None = None, log: ReadingLog | None = None
) -> Iterator[tuple[int, str, str]]:
    """The line number, the id and the rest, for each line that is not blank."""
    for number, line in read_lines(path, encoding, log):
        if parts := line.split(maxsplit=1):
            yield number, parts[0], parts[1].strip() if len(parts) > 1 else ""


def read_text(path: Path, encoding: str | None = None, log: ReadingLog | None = None) -> str:
    """A whole file, for formats that are not made of lines."""
    with _as_text(path, encoding, log, MAX_IN_MEMORY_BYTES) as text:
        whole = text.read()
    for fault in ("\0", _UNDECODABLE):
        if (at := whole.find(fault)) >= 0:
            number = whole.count("\n", 0, at) + 1
            raise _not_text(fault, f"{path}:{number}", text.encoding)
    return whole.replace("\ufeff", "")


def peek_lines(path: Path, encoding: str | None = None) -> list[str]:
    """The first lines that aren't blank, decoded loosely: enough to tell a layout."""
    try:
        with _opened(path) as file:
            head = _head_of(file)
    except EartuneError:
        return []
    text = head.decode(encoding_of(head, encoding), errors="replace")
    lines = [] if "\0" in text[:256] else re.split(r"[\r\n]+", text.lstrip("\ufeff"))
    return [line for line in lines if line.strip()]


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


@contextmanager
def _as_text(
    path: Path, encoding: str | None, log: ReadingLog | None, max_bytes: int
) -> Iterator[TextIO]:
    check_encoding_name(encoding, path)
    with _opened(path) as file:
        if file.read(4) in _SPREADSHEET_STARTS:
            raise EartuneError(f"{path} is a spreadsheet or an archive. Save it as CSV (UTF-8).")
        file.seek(max_bytes)  # which unzips without keeping anything
        if file.read(1):
            raise _oversize(path, max_bytes)
        file.seek(0)
        used = encoding_of(file.read(), encoding)
        file.seek(0)
        if log:
            log.files.add(str(path))
            log.encodings.add(used)
        with io.TextIOWrapper(file, used, _MARK_UNDECODABLE) as text:
            yield text


def _head_of(file: BinaryIO) -> bytes:
    """Read the first part, less any last word, which may end within a character."""
    head = file.read(PEEKED_BYTES)
    if len(head) < PEEKED_BYTES or b"\0" in head:
        return head
    return head.rstrip(bytes(range(0x40, 0x100))) or head


def _not_text(text: str, place: str, encoding: str) -> EartuneError:
    if "\0" in text:
        return EartuneError(f"{place}: a zero byte, so this is damaged or is not a text file.")
    return EartuneError(f"{place}: the line is not valid {encoding}. {_ADVICE}")


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as raw:
            file: BinaryIO = raw
            if not path.is_file():  # a pipe can be read only once
                file = io.BytesIO(raw.read(MAX_IN_MEMORY_BYTES))
                if raw.read(1):
                    raise _oversize(path, MAX_IN_MEMORY_BYTES)
            is_zipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise EartuneError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except UnicodeError as error:  # utf-16 or utf-32 was named, and the file has no byte-order mark
        raise EartuneError(f"Cannot read {path}: {error}. {_ADVICE}") from None
    except OSError as error:
        raise EartuneError(f"Cannot read {path}: {error.strerror or error}.") from None


def _oversize(path: Path, limit_bytes: int) -> EartuneError:
    return EartuneError(
        f"{path} is over the limit of {limit_bytes >> 20:,} MiB. Split it into smaller files."
    )
