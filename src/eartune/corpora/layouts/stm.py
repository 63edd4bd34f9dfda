"""NIST's STM: `recording channel speaker start end <labels> text`, a segment on each line."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.fields import BadValueError, parse_span, segment
from eartune.corpora.layouts.rows import with_channels
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.corpora.text_files import read_lines

_NOT_SPEECH = re.compile(r"ignore_time_segment_in_scoring|inter_segment_gap|excluded_region", re.I)
# Such as <o,f0,male>. A transcript may begin with a tag of its own instead.
_LABELS = re.compile(r"<(?!unk>|sil>|noise>)[^<>\s]*>\s*", re.I)
_LETTER_OF_CHANNEL = {"1": "A", "2": "B"}  # STM counts from 1


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    locate = functools.lru_cache(maxsize=256)(AudioLocator(path, options).locate)

    def segments() -> Iterator[tuple[Entry, object]]:
        for number, line in read_lines(path, options.encoding, options.log):
            if _NOT_SPEECH.search(line):
                options.log.left_out["segments that are marked to be ignored"] += 1
            elif line.strip() and not line.lstrip().startswith(";;"):
                try:
                    yield _segment(line, f"{path}:{number}", locate)
                except BadValueError as error:
                    yield Problem(f"{path}:{number}", str(error), usable=False), None

    return with_channels(segments(), options)


def _segment(line: str, where: str, locate: Callable[[str], str]) -> tuple[Utterance, str]:
    if len(fields := line.split(maxsplit=5)) < 5:
        raise BadValueError(
            "expected a recording, a channel, a speaker, a start, an end and a text"
        )
    recording, channel, speaker, begins, ends, text = [*fields, ""][:6]
    start, duration = parse_span(begins, ends)
    if labels := _LABELS.match(text):
        text = text[labels.end() :]
    clip = segment(locate(recording), start, duration, text, speaker, where)
    return clip, _LETTER_OF_CHANNEL.get(channel, channel)
