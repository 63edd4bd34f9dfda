"""Telling that a transcript holds the times or the markup of some format, and not only words."""

import re

_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_AT_THE_START = re.compile(
    rf"{_CLOCK}\s+(?:-\s+)?{_CLOCK}|0\d?:[0-5]\d\s|\d+\.\d+\s+\d+\.\d+\s|\d+\s+\d{{4,}}\s+\D"
    r"|@(?:UTF8|Begin)|File type = |WEBVTT|\*[A-Z]{3}:|\{\\rtf"
)
_ANYWHERE = re.compile(
    rf"\d:\d\d:\d\d|\d:\d\d[.,]\d{{2,}}|[\[(]{_CLOCK}|-->|\[\d+\.\d+|\d\.\d+\s+\d+\.\d+\s"
    r"|<\|[^|]{1,30}\|>|</\w+>|<\w+ [^<>=]{1,30}=|<\?xml|<br ?/?>"
    r"|&(?:amp|quot|apos|nbsp|lt|gt|#\d+);"
    r"|\{\s*\"\w+\"\s*:|\{[^{}]{1,60} / [^{}]{1,60}\}|[a-z]\(\d\)"
)
_MAY_HOLD_ANY = re.compile(r"[:<>&{\[(]")  # a quick test, for a million transcripts


def times_or_markup(text: str) -> str | None:
    """The text from the first sign of them on, to show in a message."""
    may_hold_any = _MAY_HOLD_ANY.search(text) or text.count(".") > 1
    found = _AT_THE_START.match(text) or (may_hold_any and _ANYWHERE.search(text))
    return text[max(found.start() - 1, 0) :][:40] if found else None
