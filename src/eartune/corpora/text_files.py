"""The one place that turns a text file, as people really save it, into lines."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from eartune.errors import EartuneError

MAX_LINE_CHARACTERS = 2_000_000
MAX_FILE_BYTES = 2 << 30  # after unzipping
MAX_IN_MEMORY_BYTES = 256 << 20  # for what cannot be read line by line
CHUNK_BYTES = 1 << 16

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SPREADSHEET_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Western text has an accent here and there. Other code pages read as Windows-1252 give long runs
# of them, or symbols and rare capitals in the middle of a word.
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_MISREAD = re.compile(r"[^\x00-\x7f]{4,}|(?<=[a-z])[ŽŠŸŒƒˆ˜†‡‰‚„¤¦§¨¬¯±³¶¸¹¼¾£¥¢](?=[a-z\s])")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Every line with its number from 1, without its ending. The file may be gzipped."""
    with _opened(path) as file:
        encoding = _encoding_of(file, path)
        file.seek(0)
        yield from _decoded_lines(file, encoding, path)


def keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    """The line number, the id and the rest, for each line that is not blank."""
    for number, line in read_lines(path):
        if parts := line.split(maxsplit=1):
            yield number, parts[0], parts[1].strip() if len(parts) > 1 else ""


def read_text(path: Path) -> str:
    """A whole file, for formats that are not made of lines."""
    with _opened(path) as file:
        content = io.BytesIO(_read_all(file, path))
    encoding = _encoding_of(content, path, limit_lines=False)
    content.seek(0)
    text = io.TextIOWrapper(content, encoding, errors="replace").read()
    return text.lstrip("\ufeff")


def peek_lines(path: Path) -> list[str]:
    """The first lines, decoded loosely: enough to tell a layout. Empty if it isn't text."""
    try:
        with _opened(path) as file:
            head = file.read(CHUNK_BYTES)
    except EartuneError:
        return []
    text = head.decode(_wide_encoding_of(head) or "utf-8", errors="replace")
    return [] if "\0" in text[:256] else re.split(r"\r\n|\r|\n", text.lstrip("\ufeff"))


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as raw:
            if path.is_file():
                file: BinaryIO = raw
                _refuse_oversize(path.stat().st_size, MAX_FILE_BYTES, path)
            else:
                file = io.BytesIO(_read_all(raw, path))  # a pipe can be read only once
            is_zipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise EartuneError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise EartuneError(f"Cannot read {path}: {error.strerror or error}.") from None


def _read_all(file: BinaryIO, path: Path) -> bytes:
    content = bytearray()
    while chunk := file.read(CHUNK_BYTES):
        content += chunk
        _refuse_oversize(len(content), MAX_IN_MEMORY_BYTES, path)
    return bytes(content)


def _refuse_oversize(size_bytes: int, limit_bytes: int, path: Path) -> None:
    if size_bytes > limit_bytes:
        raise EartuneError(
            f"{path} is over the limit of {limit_bytes >> 20:,} MiB. Split it into smaller files."
        )


def _wide_encoding_of(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero bytes of its spaces and line ends.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(4 * min(even, odd), len(head) // 40, 1):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _encoding_of(file: BinaryIO, path: Path, limit_lines: bool = True) -> str:
    """Go through the whole file first: no line is used before all are known to decode and fit."""
    head = file.read(CHUNK_BYTES)
    if head.startswith(_SPREADSHEET_STARTS):
        raise EartuneError(f"{path} is a spreadsheet or an archive. Save it as CSV (UTF-8).")
    encoding = _wide_encoding_of(head) or "utf-8"
    bad_line = _first_undecodable_line(file, encoding, path, limit_lines)
    if bad_line is None:
        return encoding
    if encoding == "utf-8" and _looks_like_windows_1252(file, path):
        return "cp1252"
    raise EartuneError(
        f"{path}:{bad_line}: this is not valid {encoding.upper()}, and the file is not "
        "Windows-1252 either. Its encoding cannot be told; save it as UTF-8."
    )


def _chunks(file: BinaryIO, path: Path) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(CHUNK_BYTES):
        _refuse_oversize(file.tell(), MAX_FILE_BYTES, path)
        yield chunk


def _first_undecodable_line(
    file: BinaryIO, encoding: str, path: Path, limit_lines: bool
) -> int | None:
    decoder = codecs.getincrementaldecoder(encoding)()
    line, unbroken_characters = 1, 0
    try:
        for chunk in _chunks(file, path):
            text = decoder.decode(chunk)
            if "\0" in text:
                line += text[: text.index("\0")].count("\n")
                raise EartuneError(
                    f"{path}:{line}: a zero byte, so this is damaged or is not a text file."
                )
            breaks = text.count("\n") or text.count("\r")
            unbroken_characters = 0 if breaks else unbroken_characters + len(text)
            if limit_lines and unbroken_characters > MAX_LINE_CHARACTERS:
                raise _line_too_long(path, line)
            line += breaks
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None


def _looks_like_windows_1252(file: BinaryIO, path: Path) -> bool:
    accents = misread = valid_utf8 = 0
    for chunk in _chunks(file, path):
        try:
            text = chunk.decode("cp1252")
        except UnicodeDecodeError:
            return False
        accents += len(_NON_ASCII.findall(text))
        misread += sum(map(len, _MISREAD.findall(text)))
        valid_utf8 += len(_NON_ASCII.findall(chunk.decode("utf-8", errors="ignore")))
    # Partly valid UTF-8 means two encodings in one file; either reading would garble some of it.
    return misread <= 0.1 * accents and valid_utf8 <= 0.001 * accents


def _decoded_lines(file: BinaryIO, encoding: str, path: Path) -> Iterator[tuple[int, str]]:
    # Unlike str.splitlines, this doesn't break at the separators that transcripts may hold.
    with io.TextIOWrapper(file, encoding) as lines:
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise _line_too_long(path, number)
            yield number, line.rstrip("\n").lstrip("\ufeff")  # joined files have several marks


def _line_too_long(path: Path, number: int) -> EartuneError:
    return EartuneError(
        f"{path}:{number}: the line is over the limit of {MAX_LINE_CHARACTERS:,} characters. "
        "Put one clip on each line."
    )
