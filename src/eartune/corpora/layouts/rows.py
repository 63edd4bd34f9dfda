"""From the rows of a table to clips, in any layout that has named columns.

Channels are read from the column as a whole, which may count from 0 or 1, or mean something else.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from eartune.corpora.audio_paths import is_audio
from eartune.corpora.columns import IGNORE_COLUMN, TIME_NAMES, column_key, unit_of
from eartune.corpora.fields import (
    BadValueError,
    clean_label,
    clean_text,
    clip_span,
    header_of,
    id_from_file,
    parse_seconds,
    shorten,
)
from eartune.corpora.records import (
    BadRow,
    Embedded,
    Entry,
    Facts,
    Problem,
    ReadOptions,
    ShardCell,
    TarMember,
    Utterance,
)
from eartune.corpora.split_names import split_of
from eartune.errors import EartuneError

NAMES_SHOWN = 20
MAX_COMBINATIONS = 50_000
MAX_VALUE_CHARACTERS = 200
SECONDS_PER_UNIT = {"seconds": 1, "milliseconds": 0.001, "minutes": 60}

_SCALARS = (str, int, float)
_THOUSANDS_MARK = re.compile(r"(?<=\d)[,\s'](?=\d{3}(?!\d))")

Cells = Mapping[Any, Any]  # one row's values, by their columns' names

CHANNEL_OF_WORD = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1, "c": 2, "d": 3}
ALL_CHANNELS = {"", "average", "all", "both", "mix", "mixed", "mono", "stereo", "none", "nan"}
INDEX_COLUMNS = ("channelindex", "channelselector")
LETTER_OF_INDEX = {"0": "a", "1": "b"}
MAX_CHANNEL_NUMBER = 64
CLIPS_PROBED = 20


class RowReader:
    """Reads the rows of a table with these `names`. `columns` gives the name of each field's.

    A clip keeps its other values, such as an accent, for `eartune analyze`, unless they are in the
    `skipped` columns. With no column for the audio, the id names it.
    """

    def __init__(
        self,
        names: Collection[str],
        columns: Mapping[str, str],
        options: ReadOptions,
        skipped: Collection[str] = (),
    ) -> None:
        self.own_columns = columns
        self.missing = self._no_audio = _missing_column(names, columns, options)
        self._is_named_by_id = "id" in columns and "audio" not in {
            *columns,
            *(options.columns or {}),
        }
        if self._is_named_by_id:
            columns = {"audio": columns["id"], **columns}
            self.missing = _missing_column(names, columns, options)
        self.columns = columns
        self._counts_from_0 = column_key(columns.get("channel", "")) in INDEX_COLUMNS
        self._unread = [name for name in names if name and name not in columns.values()]
        self.others = [name for name in self._unread if name not in skipped]
        self._known: dict[tuple[object, ...], Facts] = {}

    @cached_property
    def description(self) -> str:
        def source(field: str, name: str) -> str:
            unit = unit_of(name) if field in TIME_NAMES else "seconds"
            return f"{field} from {name[:40]!r}" + (f" in {unit}" if unit != "seconds" else "")

        read = ", ".join(source(field, name) for field, name in self.columns.items())
        unread = _quoted(self._unread)
        return f"Columns: {read}." + (f" Not read: {unread}." if unread else "")

    def read(self, row: Cells, where: str, locate: Callable[[str], str]) -> tuple[Entry, object]:
        """Return the row's clip and its written channel, which `with_channels` interprets."""
        values = {field: row.get(name) for field, name in self.columns.items()}
        channel = values.get("channel")
        if self._counts_from_0:
            channel = LETTER_OF_INDEX.get(_channel_word(channel), channel)
        if isinstance(subsets := values.get("split"), list):  # as in GigaSpeech: {XL}, {DEV}
            named = (name for name in map(str, subsets) if split_of(PurePath(name)))
            values["split"] = next(named, "train" if subsets else "")
        try:
            return self._clip(row, values, where, locate), channel
        except BadValueError as error:
            if split := clean_label(values.get("split")):
                return BadRow(where, str(error), False, split), channel
            return Problem(where, str(error), usable=False), channel

    def _clip(
        self, row: Cells, values: Cells, where: str, locate: Callable[[str], str]
    ) -> Utterance:
        audio = values["audio"]
        if isinstance(audio, dict):  # as the `datasets` library writes it
            audio = audio.get("path") or audio.get("file")
        if not (isinstance(audio, str) or type(audio) is int) or not (name := str(audio).strip()):
            raise BadValueError("the audio path is missing")
        audio = locate(name)
        if self._is_named_by_id and not is_audio(audio):
            raise BadValueError(
                f"no recording is named {shorten(name)}, and it has {self._no_audio}"
            )
        start = self._seconds(values, "start", audio)
        duration = self._seconds(values, "duration", audio)
        end = self._seconds(values, "end", audio)
        if start is None and end is not None and "start" in values:
            raise BadValueError("the row has an end, but its start is missing")
        if start and end is None and not duration and "end" in values:
            raise BadValueError("the row has a start, but its end is missing")
        start, duration, is_segment = clip_span(start, duration, end)
        given_id = values.get("id")
        return Utterance(
            id=("" if given_id is None else str(given_id).strip()) or id_from_file(audio, start),
            audio=audio,
            text=clean_text(values["text"]),
            duration=duration,
            start=start,
            speaker=clean_label(values.get("speaker")),
            language=clean_label(values.get("language")),
            where=where,
            is_segment=is_segment,
            source=_embedded_at(values["place_in_shard"]) if "place_in_shard" in values else None,
            split=clean_label(values["split"]) or "" if "split" in values else None,
            model_labelled="model_labelled" in values and _is_true(values["model_labelled"]),
            columns=self._other_values(row),
        )

    def _seconds(self, values: Cells, field: str, audio: str) -> float | None:
        """Convert a time from its column's unit. A time such as 01:02.5 needs no unit."""
        if field not in values:
            return None
        written, unit = values[field], unit_of(self.columns[field])
        is_counted = unit in ("milliseconds", "samples")
        if is_counted and isinstance(written, str) and not written.isdecimal():
            written = _THOUSANDS_MARK.sub("", written)
        number = parse_seconds(written, field)
        if unit == "seconds" or not number or ":" in str(written):
            return number
        per_unit = 1 / header_of(audio).rate_hz if unit == "samples" else SECONDS_PER_UNIT[unit]
        return round(number * per_unit, 6)

    def _other_values(self, row: Cells) -> Facts:
        """Rows with the same values share them. Past `MAX_COMBINATIONS`, new ones are dropped."""
        if not self.others:
            return ()
        values = tuple(v if isinstance(v, _SCALARS) else None for v in map(row.get, self.others))
        if values not in self._known and len(self._known) < MAX_COMBINATIONS:
            texts = ("" if v is None else str(v).strip()[:MAX_VALUE_CHARACTERS] for v in values)
            named = zip(self.others, texts, strict=True)
            self._known[values] = tuple((name, text) for name, text in named if text)
        return self._known.get(values, ())


def _missing_column(names: Iterable[str], found: Collection[str], options: ReadOptions) -> str:
    """Return a message if the audio, the text or a column that the user named is absent."""
    chosen = (options.columns or {}).items()
    named = {field: name for field, name in chosen if name not in (None, IGNORE_COLUMN)}
    for field in ("audio", "text", *named):
        if field not in found:
            wanted = f"column {named[field]!r}" if field in named else f"column for the {field}"
            return (
                f"no {wanted} among {_quoted(names) or 'no columns at all'}; "
                f"name it with data.columns.{field}=NAME (--column {field}=NAME)"
            )
    return ""


def _embedded_at(place: object) -> Embedded | None:
    """Read what `eartune split` writes for a clip whose audio lies inside a shard."""
    match place:
        case None:
            return None
        case [int(offset_bytes), int(size_bytes)] if min(offset_bytes, size_bytes) >= 0:
            return TarMember(offset_bytes, size_bytes)
        case [str(column), int(row_group), int(row)] if min(row_group, row) >= 0:
            return ShardCell(column, row_group, row)
    raise BadValueError(f"the place_in_shard {shorten(place)} is none that eartune wrote")


def _is_true(value: object) -> bool:
    return str(value).strip().lower() not in ("", "0", "false", "no", "none")


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in list(names)[:NAMES_SHOWN])


def with_channels(rows: Iterable[tuple[Entry, object]], options: ReadOptions) -> Iterator[Entry]:
    """Give each clip the channel that is written beside it, if the column does hold channels."""
    held: list[tuple[Entry, str]] = []  # what a value means depends on all the others
    for item, written in rows:
        if held or written is not None:
            held.append((item, _channel_word(written)))
        else:
            yield item
    named = [(i, w) for i, w in held if isinstance(i, Utterance) and w not in ALL_CHANNELS]
    channel_of = _channel_meanings(named, options) if named else {}
    del named
    held.reverse()
    while held:  # letting go of each, since a million clips held twice are too many
        item, word = held.pop()
        if isinstance(item, Utterance) and word in channel_of:
            item = replace(item, channel=channel_of[word])
        yield item


def _channel_word(written: object) -> str:
    if isinstance(written, list) and len(written) == 1:
        written = written[0]
    is_several = written is None or isinstance(written, list)
    return "" if is_several else sys.intern(str(written).strip().lower().removesuffix(".0"))


def _channel_meanings(
    named: Sequence[tuple[Utterance, str]], options: ReadOptions
) -> dict[str, int]:
    """Map each value to a channel counted from 0. Refuse a column that can be read in two ways."""
    words = {word for _, word in named}
    numbers = {w: int(w) for w in words if w.isdecimal() and len(w) < 4}
    numbers = {word: number for word, number in numbers.items() if number <= MAX_CHANNEL_NUMBER}
    channels = _most_channels(clip for clip, _ in named[:: len(named) // CLIPS_PROBED + 1])
    if channels == 1:
        options.log.say("The recordings have one channel, so the channel column changes nothing.")
        return {}
    if strange := words - numbers.keys() - CHANNEL_OF_WORD.keys():
        clip, word = next(each for each in named if each[1] in strange)
        raise EartuneError(
            f"{clip.where}: {shorten(word)} is no channel such as 0, 1, A or left. To mix all "
            "channels, set data.columns.channel=none (--column channel=none)."
        )
    lowest, highest = min(numbers.values(), default=0), max(numbers.values(), default=0)
    first = options.first_channel
    if first is None and lowest > 0 and highest != channels and channels:
        clip = next(clip for clip, word in named if numbers.get(word) == lowest)
        raise EartuneError(
            f"{clip.where}: channel {lowest} may be counted from 0 or from 1. Say which with "
            "data.first_channel (--first-channel), or write A or B."
        )
    first = min(lowest, 1) if first is None else first
    if numbers:
        options.log.say(f"Channels are counted from {first}.")
    return CHANNEL_OF_WORD | {word: number - first for word, number in numbers.items()}


def _most_channels(clips: Iterable[Utterance]) -> int:
    """Return 0 if no recording can be opened, which the checks of the audio will report."""
    most = 0
    for clip in clips:
        with suppress(BadValueError):
            most = max(most, header_of(clip.audio).channels)
    return most
