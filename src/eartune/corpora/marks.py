"""What transcripts hold besides words: a corpus's own marks, speakers' names, times and markup.

Tags such as [noise] stay in a transcript, since `data.drop_tags` decides about them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import regex

from eartune.scoring import remove_tags

AS_WORDS = "if all of it is words, set data.literal_text=true (--literal-text)"
SILENCE_MARKS = frozenset(("sil", "sp", "pau", "h#", "<sil>", "[sil]", "<p:>", "_", "#"))
MIN_NAMED_SHARE = 0.8  # of the captions, for whatever stands before a colon to be a name

_WRITTEN_TIME = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_MARKUP_AT_THE_START = re.compile(
    rf"{_WRITTEN_TIME}\s+(?:-\s+)?{_WRITTEN_TIME}|0\d?:[0-5]\d\s|\d+\.\d+\s+\d+\.\d+\s|\d+\s+\d{{4,}}\s+\D"
    r"""|@(?:UTF8|Begin)|File type = |WEBVTT|\*[A-Z]{3}:|\{\\rtf|\[\s*["'{].*["'}]\s*\]$"""
)
_MARKUP_ANYWHERE = re.compile(
    rf"\b0\d?:\d\d:\d\d|\d:\d\d[.,]\d{{2,}}|[\[(]{_WRITTEN_TIME}|-->|\[\d+\.\d+|\d\.\d+\s+\d+\.\d+\s"
    r"|<\|[^|]{1,30}\|>|</\w+>|<\w+ [^<>=]{1,30}=|<\?xml|<br ?/?>"
    r"|&(?:amp|quot|apos|nbsp|lt|gt|#\d+);"
    r"|\{\s*\"\w+\"\s*:|\{[^{}]{1,60} / [^{}]{1,60}\}"
)
_MAY_HOLD_MARKUP = re.compile(r"[:<>&{\[(]")  # a quick test, for a million transcripts

_PRONUNCIATION = re.compile(r"(?<=[^\W\d_])\([2-9]\)(?!\S)")
_OWN_ID = re.compile(r" \(([^\s()]*\d[^\s()]*)\)$")
_CLITIC = re.compile(r"(?<=\w) (?=(?:'(?:s|t|m|d|ll|re|ve|clock)|n't)(?![\w'-]))", re.IGNORECASE)
# Dutch writes 's and 't as words of their own, so only these show that English was split.
_ENGLISH_CLITIC = re.compile(
    r"\b(?:(?:it|that|there|what|she|who) 's|i '[md]|(?:do|did|does|is|was|could|would)n 't)(?!\S)"
    r"|\w (?:'ll|'re|'ve|n't)(?!\S)",
    re.IGNORECASE,
)
_BEFORE_A_COLON = re.compile(r"(?:[->]+ ?)?\[?([^\s:：][^:：]{0,49}?)\]?(?: ?:(?: |$)|：)(.*)")
_NAME = regex.compile(r"\p{Lu}[\w.'’-]*(?: [\p{Lu}\d][\w.'’-]*){0,3}")


def times_or_markup(text: str) -> str | None:
    """If a transcript holds some format's times or markup, return the part that shows it."""
    may_hold = _MAY_HOLD_MARKUP.search(text) or text.count(".") > 1
    found = _MARKUP_AT_THE_START.match(text) or (may_hold and _MARKUP_ANYWHERE.search(text))
    return text[max(found.start() - 1, 0) :][:40] if found else None


def splits_clitics(texts: Iterable[str]) -> bool:
    """Tell whether the texts write `it 's` for `it's`, as TED-LIUM and treebanks do."""
    return any(_ENGLISH_CLITIC.search(text) for text in texts if " '" in text or " n'" in text)


def without_marks(text: str, own_names: tuple[str, ...], joins_clitics: bool) -> str:
    """Take out what Sphinx's and HTK's aligners leave in a transcript.

    That is `word(2)`, `sil` or `<s>` at both ends, and a last word in brackets that begins with one
    of the clip's `own_names`.
    """
    if "(" in text:
        if (last := _OWN_ID.search(text)) and last[1].startswith(own_names):
            text = text[: last.start()]
        words = remove_tags(text)
        if (words.islower() or words.isupper()) and not re.search(r"[,.?!](?!\S)", words):
            text = _PRONUNCIATION.sub("", text)
    if text.startswith("<s>") and text.endswith("</s>"):
        text = text[3:-4].strip()
    if text[:4].lower() == "sil " and text[-4:].lower() == " sil":
        text = " ".join(word for word in text.split() if word.lower() not in SILENCE_MARKS) or text
    return _CLITIC.sub("", text) if joins_clitics else text


def speakers_among(captions: Sequence[Sequence[str]]) -> set[str]:
    """Find the names that stand before the lines of one recording's captions, as in `Ann: Hello`.

    A sentence may begin `Note:` too, so they count only where that is how the file is written.
    """
    found = (split_at_colon(line)[0] for lines in captions for line in lines)
    counts = Counter(name for name in found if name and any(map(str.isalpha, name)))
    named = sum(split_at_colon(lines[0])[0] in counts for lines in captions if lines)
    if named >= max(MIN_NAMED_SHARE * len(captions), 2):
        return set(counts)
    names = {name for name in counts if _NAME.fullmatch(name)}
    # A film names its speakers only now and then, and in capitals.
    is_cased = any(line != line.upper() for lines in captions for line in lines)
    recurring = {name for name in names if counts[name] > 1}
    sure = {n for n in names if (is_cased and n.isupper()) or (n in recurring and " " in n)}
    takes_turns = len(recurring) > 1 or (len(names) > 1 and 2 * named >= len(captions))
    return names if takes_turns else sure


def split_at_colon(line: str) -> tuple[str | None, str]:
    """Return what may be a speaker's name, and the rest of the line."""
    match = _BEFORE_A_COLON.fullmatch(line)
    return (match[1], match[2]) if match else (None, line)
