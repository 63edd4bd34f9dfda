"""Keep a corpus's text from acting on the terminal that shows it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from eartune.errors import EartuneError

# Control codes, direction overrides, and the stand-ins for a file name's undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_json(line: str) -> str:
    """The same JSON value, still legible in any script."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


@contextmanager
def printable_errors() -> Iterator[None]:
    """For code whose errors quote the names of files that it came across."""
    try:
        yield
    except EartuneError as error:
        raise EartuneError(printable(str(error))) from None
