"""Which column of a table holds which field of a clip, and in what unit."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from eartune.errors import EartuneError

# The first name present wins.
USUAL_COLUMNS = {
    "audio": (
        *("audio_filepath", "audio", "audio_path", "audio_file", "audio_filename", "file_name"),
        *("filename", "file_path", "filepath", "wav", "wav_path", "wav_filename", "path", "file"),
    ),
    "text": (
        *("text", "sentence", "transcription", "transcript", "wrd", "words", "normalized_text"),
        *("raw_text", "raw_transcription"),
    ),
    "id": ("id", "utt_id", "utterance_id", "clip_id", "segment_id", "audio_id"),
    "duration": ("duration", "duration_seconds", "duration_sec", "duration_s", "seconds"),
    "start": ("offset", "start", "start_time", "start_seconds", "begin", "begin_time"),
    "end": ("end", "end_time", "end_seconds", "stop"),
    "speaker": ("speaker", "speaker_id", "spk_id", "spk", "client_id", "speaker_name"),
    "language": ("language", "lang", "locale", "source_lang"),
    "channel": ("channel", "channel_id", "channel_index", "channel_selector", "audio_channel"),
    "split": ("split", "data_split", "split_name", "partition", "subset", "set"),
    "model_labelled": ("model_labelled",),
}
IGNORE_COLUMN = "none"
NAMES_SHOWN = 20
MAX_COMBINATIONS = 50_000
MAX_VALUE_CHARACTERS = 200
_SCALARS = (str, int, float)

Unit = Literal["seconds", "milliseconds", "minutes", "samples"]

# A time's name is an owner, a stem and a unit, as in `segment_start_ms` or `End Time - ss.msec`.
_OWNER = "(?:segment|seg|clip|utterance|utt|audio|wav|time|timestamp|t)?"
_TIME_STEMS = {
    "duration": "duration|dur",
    "start": "start|begin|beginning|onset|offset|from|tmin|xmin",
    "end": "end|stop|finish|to|tmax|xmax",
}
_UNIT_SPELLINGS: dict[Unit, str] = {
    "seconds": "s|secs?|seconds?|ssmsec|(?:hh)?mmss(?:ms)?|hms",
    "milliseconds": "ms|msecs?|millis|milliseconds?",
    "minutes": "mins?|minutes?",
    "samples": "samples?",
}
_TIME_NAMES = {
    field: re.compile(
        f"{_OWNER}(?:{stems})(?:time|timestamp|at|offset)?(?:in)?"
        f"(?:{'|'.join(f'(?P<{unit}>{words})' for unit, words in _UNIT_SPELLINGS.items())})?"
    )
    for field, stems in _TIME_STEMS.items()
}


def column_key(name: str) -> str:
    """`File Name`, ` file_name` and `FileName` are one column."""
    return re.sub(r"[\W_]+", "", name.casefold())


def match_columns(names: Iterable[str], chosen: Mapping[str, str] | None) -> dict[str, str]:
    """For each field that is present, the name that it has in this file."""
    name_of = {column_key(name): name for name in reversed(list(names))}
    chosen = {field: name for field, name in (chosen or {}).items() if name is not None}
    if unknown := chosen.keys() - USUAL_COLUMNS.keys():
        raise EartuneError(
            f"data.columns (--column) has no field {min(unknown)!r}. "
            f"The fields are {', '.join(USUAL_COLUMNS)}."
        )
    taken = {column_key(str(name)) for name in chosen.values()}
    free = [key for key in reversed(name_of) if key not in taken]
    columns = {}
    for field in USUAL_COLUMNS:
        if chosen.get(field) == IGNORE_COLUMN:
            continue
        keys = [column_key(str(chosen[field]))] if field in chosen else _candidates(field, free)
        if present := [name_of[key] for key in keys if key in name_of]:
            columns[field] = present[0]
    return columns


def _candidates(field: str, keys: list[str]) -> list[str]:
    """Those of `keys` that may hold the field, the likeliest first."""
    found = [key for key in map(column_key, USUAL_COLUMNS[field]) if key in keys]
    if field not in _TIME_NAMES:
        return found
    found += [key for key in keys if _TIME_NAMES[field].fullmatch(key)]
    # After an onset, as phoneticians use the words, the offset is the end.
    if any("onset" in key and _TIME_NAMES["start"].fullmatch(key) for key in keys):
        offsets = [key for key in keys if "offset" in key and _TIME_NAMES["start"].fullmatch(key)]
        found = [key for key in found if key not in offsets] + (offsets if field == "end" else [])
    # Without a unit, these are as often a pair of languages or of people.
    return [key for key in found if key not in ("from", "to")]


@functools.lru_cache(maxsize=256)
def unit_of(name: str) -> Unit:
    """The unit that a time column's name gives: seconds, if it gives none."""
    for pattern in _TIME_NAMES.values():
        if match := pattern.fullmatch(column_key(name)):
            return next((unit for unit in _UNIT_SPELLINGS if match[unit]), "seconds")
    last_word = re.sub(r".*[\W_](?=[a-z])|\W+$", "", name.casefold())
    units = (unit for unit, words in _UNIT_SPELLINGS.items() if re.fullmatch(words, last_word))
    return next(units, "seconds")


class OtherColumns:
    """The values of a table's other columns, such as an accent, kept for `eartune analyze`.

    Rows with the same values share them. Past `MAX_COMBINATIONS`, rows with new ones get none.
    """

    def __init__(self, names: Iterable[str], columns: Mapping[str, str]) -> None:
        self.names = [name for name in names if name and name not in columns.values()]
        self._known: dict[tuple[object, ...], tuple[tuple[str, str], ...]] = {}

    def of(self, row: Mapping[str, object]) -> tuple[tuple[str, str], ...]:
        if not self.names:
            return ()
        values = tuple(v if isinstance(v, _SCALARS) else None for v in map(row.get, self.names))
        if values not in self._known and len(self._known) < MAX_COMBINATIONS:
            texts = ("" if v is None else str(v).strip()[:MAX_VALUE_CHARACTERS] for v in values)
            self._known[values] = tuple((n, t) for n, t in zip(self.names, texts, strict=True) if t)
        return self._known.get(values, ())


def describe_columns(names: Iterable[str], columns: Mapping[str, str]) -> str:
    def source(field: str, name: str) -> str:
        unit = unit_of(name) if field in _TIME_NAMES else "seconds"
        return f"{field} from {name[:40]!r}" + (f" in {unit}" if unit != "seconds" else "")

    unread = _quoted(name for name in names if name and name not in columns.values())
    read = ", ".join(source(field, name) for field, name in columns.items())
    return f"Columns: {read}." + (f" Not read: {unread}." if unread else "")


def missing_column_message(
    names: Iterable[str], columns: Mapping[str, str], chosen: Mapping[str, str] | None
) -> str | None:
    named = {
        field: name for field, name in (chosen or {}).items() if name not in (None, IGNORE_COLUMN)
    }
    for field in ("audio", "text", *named):
        if field not in columns:
            wanted = f"column {named[field]!r}" if field in named else f"column for the {field}"
            return (
                f"no {wanted} among {_quoted(names) or 'no columns at all'}; "
                f"name it with data.columns.{field}=NAME (--column {field}=NAME)"
            )
    return None


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in list(names)[:NAMES_SHOWN])
