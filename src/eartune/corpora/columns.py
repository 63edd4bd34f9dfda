"""Which column of a table holds which field of a clip, and in what unit."""

import functools
import re
from collections.abc import Iterable
from typing import Literal

from eartune.corpora.records import ReadOptions
from eartune.errors import EartuneError

# The first name present wins.
USUAL_COLUMNS = {
    "audio": (
        *("audio_filepath", "audio", "audio_path", "audio_file", "audio_filename", "file_name"),
        *("filename", "file_path", "filepath", "wav", "wav_path", "wav_filename", "path", "file"),
    ),
    "text": (
        *("text", "sentence", "transcription", "transcript", "wrd", "words", "normalized_text"),
        *("raw_text", "raw_transcription", "text_tn", "txt", "src_text"),
    ),
    "id": ("id", "utt_id", "utterance_id", "clip_id", "segment_id", "audio_id"),
    "duration": ("duration", "duration_seconds", "duration_sec", "duration_s", "seconds"),
    "start": ("offset", "start", "start_time", "start_seconds", "begin", "begin_time"),
    "end": ("end", "end_time", "end_seconds", "stop"),
    "speaker": ("speaker", "speaker_id", "spk_id", "spk", "client_id", "speaker_name"),
    "language": ("language", "lang", "locale", "source_lang"),
    "channel": ("channel", "channel_id", "channel_index", "channel_selector", "audio_channel"),
    "split": ("split", "data_split", "split_name", "partition", "subset", "set", "subsets"),
    "model_labelled": ("model_labelled",),
    "place_in_shard": ("place_in_shard",),
}
TRANSLATION_COLUMNS = (
    *("translation_en", "en_translation", "english_translation", "translation", "translated_text"),
    *("tgt_text", "target_text", "text_en", "en_text", "sentence_en", "english", "en"),
)
IGNORE_COLUMN = "none"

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
TIME_NAMES = {
    field: re.compile(
        f"{_OWNER}(?:{stems})(?:time|timestamp|at|offset)?(?:in)?"
        f"(?:{'|'.join(f'(?P<{unit}>{words})' for unit, words in _UNIT_SPELLINGS.items())})?"
    )
    for field, stems in _TIME_STEMS.items()
}


def column_key(name: str) -> str:
    """`File Name`, ` file_name` and `FileName` are one column."""
    return re.sub(r"[\W_]+", "", name.casefold())


def match_columns(names: Iterable[str], options: ReadOptions) -> dict[str, str]:
    """For each field that is present, the name that it has in this file."""
    name_of = {column_key(name): name for name in reversed(list(names))}
    chosen = {field: name for field, name in (options.columns or {}).items() if name is not None}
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
        if field == "text" and options.translate and field not in chosen:
            keys = [*(key for key in map(column_key, TRANSLATION_COLUMNS) if key in free), *keys]
        if present := [name_of[key] for key in keys if key in name_of]:
            columns[field] = present[0]
    return columns


def _candidates(field: str, keys: list[str]) -> list[str]:
    """Return the keys that may hold the field, the likeliest first."""
    found = [key for key in map(column_key, USUAL_COLUMNS[field]) if key in keys]
    if field not in TIME_NAMES:
        return found
    found += [key for key in keys if TIME_NAMES[field].fullmatch(key)]
    # After an onset, as phoneticians use the words, the offset is the end.
    if any("onset" in key and TIME_NAMES["start"].fullmatch(key) for key in keys):
        offsets = [key for key in keys if "offset" in key and TIME_NAMES["start"].fullmatch(key)]
        found = [key for key in found if key not in offsets] + (offsets if field == "end" else [])
    # Without a unit, these are as often a pair of languages or of people.
    return [key for key in found if key not in ("from", "to")]


@functools.lru_cache(maxsize=256)
def unit_of(name: str) -> Unit:
    """The unit that a time column's name gives: seconds, if it gives none."""
    for pattern in TIME_NAMES.values():
        if match := pattern.fullmatch(column_key(name)):
            return next((unit for unit in _UNIT_SPELLINGS if match[unit]), "seconds")
    last_word = re.sub(r".*[\W_](?=[a-z])|\W+$", "", name.casefold())
    units = (unit for unit, words in _UNIT_SPELLINGS.items() if re.fullmatch(words, last_word))
    return next(units, "seconds")
