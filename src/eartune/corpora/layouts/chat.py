"""TalkBank's CHAT files beside their recordings. An utterance with times is a clip."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from eartune.corpora.fields import BadValueError
from eartune.corpora.layouts.tiers import Annotation, Document, Media, Tier, read_documents
from eartune.corpora.records import Entry, ReadOptions
from eartune.corpora.text_files import read_text
from eartune.errors import EartuneError

_TIMES = re.compile(r"(\d{1,9})_(\d{1,9})\x15")
# What rustling leaves of the notation: events, the signs of terminators, joints and intonation.
_REWRITES = (
    (re.compile(r"&=\S+|(?<!\S)\+[^\w\s]*?(?=[.?!]?(?!\S))"), ""),
    (re.compile(r"[‡„]"), ","),
    (re.compile(r"[\u2190-\u22ff]"), ""),
    (re.compile(r"(?<=\w)[+_](?=\w)"), " "),
    (re.compile(r"\b(?:xxx|yyy|www)\b"), "<unk>"),
)


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """`path` is a folder, or one .cha file."""
    return read_documents(path, options, ".cha", _parse)


def _parse(file: Path, options: ReadOptions) -> Document:
    from rustling.chat import CHAT  # most corpora never need it

    try:
        chat = CHAT.from_strs([read_text(file, options.encoding, options.log)], strict=False)
    except (EartuneError, ValueError) as error:
        raise BadValueError(f"it can't be read as CHAT ({error}); check it in CLAN") from None
    timed: dict[str, list[Annotation]] = defaultdict(list)
    untimed: dict[str, list[str]] = defaultdict(list)
    said = (each for each in chat.utterances() if each.participant)  # and not a header among them
    for number, utterance in enumerate(said, 1):
        speaker, text = str(utterance.participant), utterance.audible or ""
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
        where = f"{file}[utterance {number}]"
        # rustling gives only the first times of an utterance that has several.
        times = _TIMES.findall((utterance.tiers or {}).get(speaker, ""))
        if not any(map(str.isalnum, text)):
            options.log.left_out["utterances without words"] += 1
        elif times:
            start, end = int(times[0][0]) / 1000, int(times[-1][1]) / 1000
            timed[speaker].append(Annotation(start, end, text, where))
        else:
            untimed[speaker].append(where)
    (header,), speakers = chat.headers(), dict.fromkeys([*timed, *untimed])
    tiers = [Tier(name, timed[name], name, untimed[name], is_speech=True) for name in speakers]
    media = [Media([str(header.media["filename"])])] if header.media else []
    return Document(tiers, media, header.languages[0] if len(header.languages) == 1 else None)
