"""Parquet shards with the audio embedded, as the Hugging Face hub stores speech, or with paths."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached

from eartune.audio.decoding import AudioBytes, AudioError
from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.cache import file_stamp
from eartune.corpora.columns import match_columns
from eartune.corpora.layouts.rows import RowReader, with_channels
from eartune.corpora.records import Entry, ParquetCell, ReadOptions, Utterance
from eartune.errors import EartuneError

MAGIC = b"PAR1"
# Parquet reads a whole row group to get one row, so recent groups are kept, in each process.
KEPT_ROW_GROUP_BYTES = 256 << 20
MAX_ROW_GROUP_BYTES = 2 << 30

_row_groups_lock = threading.Lock()


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    return with_channels(_clips_and_channels(path, options), options.log)


def _clips_and_channels(path: Path, options: ReadOptions) -> Iterator[tuple[Entry, object]]:
    locator = AudioLocator(path.parent, options.audio_root)
    shard, number = str(path.absolute()), 0
    with _opened(str(path)) as file:
        names = file.schema_arrow.names
        leaves = [file.schema.column(index).path for index in range(len(file.schema))]
        holders = [
            field.name
            for field in file.schema_arrow
            if f"{field.name}.bytes" in leaves or "binary" in str(field.type).partition("<")[0]
        ]
        chosen = {field for field, name in (options.columns or {}).items() if name is not None}
        columns = match_columns(names, options.columns)
        if holders and "audio" not in chosen and columns.get("audio") not in holders:
            columns["audio"] = "audio" if "audio" in holders else holders[0]
        if columns.get("audio") in holders:
            # Beside embedded clips, times tell where each was cut from, not where to cut it.
            cuts = {"start", "end", "channel"} - chosen
            columns = {field: name for field, name in columns.items() if field not in cuts}
        skipped = [name for name in names if name in holders or name not in leaves]
        reader = RowReader(names, columns, options, skipped)
        if reader.missing:
            raise EartuneError(f"{path} has {reader.missing}.")
        options.log.say(reader.description)
        audio = columns["audio"]
        wanted = [name for name in (*columns.values(), *reader.others) if name != audio]
        if f"{audio}.path" in leaves or audio not in holders:
            wanted.append(f"{audio}.path" if f"{audio}.path" in leaves else audio)
        for group in range(file.num_row_groups):
            embedded = audio in holders and _has_bytes(file.metadata.row_group(group), audio, path)
            rows = file.read_row_group(group, wanted, use_threads=False).to_pylist()
            for index, row in enumerate(rows):
                number += 1
                where = f"{path}:{number}"
                if not embedded:
                    yield reader.read(row, where, locator.locate)
                    continue
                # The audio's old name serves only to make an id.
                name = (row.get(audio) or {}).get("path") or f"{path.stem}-{number}.wav"
                item, channel = reader.read(row | {audio: name}, where, str)
                if isinstance(item, Utterance):
                    item = replace(item, audio=shard, source=ParquetCell(audio, group, index))
                yield item, channel


def embedded_audio(path: str, cell: ParquetCell) -> AudioBytes:
    with _row_groups_lock:
        column = _row_group(path, file_stamp(path), cell.column, cell.row_group)
    value = column[cell.row].as_py() if cell.row < len(column) else None
    content = value.get("bytes") if isinstance(value, dict) else value
    name = f"{path} (row group {cell.row_group}, row {cell.row})"
    if not isinstance(content, bytes):
        raise AudioError(name, "the row holds no audio")
    return AudioBytes(name, content)


# A group that is larger than the whole cache counts as filling it, so that it is kept too.
@cached(LRUCache(KEPT_ROW_GROUP_BYTES, lambda group: min(group.nbytes, KEPT_ROW_GROUP_BYTES)))
def _row_group(path: str, stamp: str, column: str, index: int) -> Any:
    """Read one column of a row group. `stamp` keeps the cache from serving a changed file."""
    with _opened(path) as file:
        return file.read_row_group(index, [column], use_threads=False).column(column)


def _has_bytes(group: Any, column: str, path: Path) -> bool:
    """Tell whether the group embeds any audio. It doesn't if every row gives a path instead."""
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema in (column, f"{column}.bytes"):
            if chunk.total_uncompressed_size > MAX_ROW_GROUP_BYTES:
                raise EartuneError(
                    f"{path} has a row group over the limit of {MAX_ROW_GROUP_BYTES >> 30} GiB. "
                    "Write it again with row_group_size=100."
                )
            all_null = chunk.statistics and chunk.statistics.null_count == group.num_rows
            return "BYTE_ARRAY" in chunk.physical_type and not all_null
    return False


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise EartuneError(
            f'{path} is Parquet, which needs an extra. In the checkout: pip install ".[parquet]"'
        ) from None
    try:
        # An open file, because pyarrow would take some names for the addresses of servers.
        with Path(path).open("rb") as raw, pyarrow.parquet.ParquetFile(raw) as file:
            yield file
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, IndexError) as error:
        detail = str(error).strip()[:200]
        raise AudioError(path, f"not a whole Parquet file; fetch it again ({detail})") from None
