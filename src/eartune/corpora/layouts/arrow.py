"""Hugging Face's shards, with the audio embedded or with paths.

The hub stores them as Parquet, and `save_to_disk` as Arrow.
"""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached

from eartune.audio.decoding import AudioBytes, AudioError
from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.cache import file_stamp
from eartune.corpora.columns import match_columns
from eartune.corpora.layouts.nesting import ObjectReader, Row, is_segment_key
from eartune.corpora.layouts.rows import RowReader, with_channels
from eartune.corpora.records import Entry, ReadOptions, ShardCell, Utterance
from eartune.errors import EartuneError

PARQUET_MAGIC = b"PAR1"
ARROW_SUFFIX = ".arrow"
# What `save_to_disk` writes beside the shards. They name the columns, but hold no clips.
DESCRIPTION_FILES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
# Parquet reads a whole row group to get one row, so recent groups are kept, in each process.
KEPT_ROW_GROUP_BYTES = 256 << 20
MAX_ROW_GROUP_BYTES = 2 << 30
MAX_ARROW_BYTES = 32 << 30
KEPT_ARROW_FILES = 128  # each is only mapped into memory
ROWS_AT_A_TIME = 10_000

# Given the columns that are wanted and the audio's, each group of rows and whether it embeds audio.
Groups = Callable[[Sequence[str], str | None], Iterator[tuple[Any, bool]]]

_shards_lock = threading.Lock()


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Entry]:
    def groups(wanted: Sequence[str], audio: str | None) -> Iterator[tuple[Any, bool]]:
        for index in range(file.num_row_groups):
            embeds = audio is not None and _has_bytes(file.metadata.row_group(index), audio, path)
            yield file.read_row_group(index, wanted, use_threads=False), embeds

    with _parquet_file(str(path)) as file:
        rows = _clips_and_channels(path, file.schema_arrow, groups, options)
        yield from with_channels(rows, options)


def read_arrow(path: Path, options: ReadOptions) -> Iterator[Entry]:
    def groups(wanted: Sequence[str], audio: str | None) -> Iterator[tuple[Any, bool]]:
        for batch in batches:
            table, embeds = batch.select([name for name in wanted if name in schema.names]), False
            if audio is not None:
                parts = _parts_of(batch.column(audio))
                embeds = parts["bytes"].null_count < len(batch)
                if "path" in parts:
                    table = table.append_column(audio, parts["path"])
            table.validate(full=True)
            yield table, embeds

    options.log.files.update(str(f / name) for f in path.parents[:2] for name in DESCRIPTION_FILES)
    with _reading(str(path)):
        schema, batches = _arrow_file(str(path), file_stamp(str(path)))
        yield from with_channels(_clips_and_channels(path, schema, groups, options), options)


def is_saved_shard(path: Path, options: ReadOptions) -> bool:
    """`map` and `filter` leave changed copies of a dataset beside it."""
    return not path.name.startswith(("cache-", "indices"))


def cell_audio(path: str, cell: ShardCell) -> AudioBytes:
    name, stamp = f"{path} (row group {cell.row_group}, row {cell.row})", file_stamp(path)
    with _shards_lock, _reading(path):
        if path.lower().endswith(ARROW_SUFFIX):
            column = _parts_of(_arrow_file(path, stamp)[1][cell.row_group][cell.column])["bytes"]
            column.slice(cell.row, 1).validate(full=True)
        else:
            column = _row_group(path, stamp, cell.column, cell.row_group)
        value = column[cell.row].as_py() if cell.row < len(column) else None
    content = value.get("bytes") if isinstance(value, dict) else value
    if not isinstance(content, bytes):
        raise AudioError(name, "the row holds no audio")
    return AudioBytes(name, content)


def _clips_and_channels(
    path: Path, schema: Any, groups: Groups, options: ReadOptions
) -> Iterator[tuple[Entry, object]]:
    holders = [f.name for f in schema if "binary" in str(_parts_of_type(f.type).get("bytes"))[:20]]
    chosen = {field for field, name in (options.columns or {}).items() if name is not None}
    columns = match_columns(schema.names, options)
    if holders and "audio" not in chosen and columns.get("audio") not in holders:
        columns["audio"] = "audio" if "audio" in holders else holders[0]
    holder = columns["audio"] if columns.get("audio") in holders else None
    if holder:
        # Beside embedded clips, times tell where each was cut from, not where to cut it.
        cuts = {"start", "end", "channel"} - chosen
        columns = {field: name for field, name in columns.items() if field not in cuts}
    nested = [field.name for field in schema if field.type.num_fields]
    segments = list(filter(is_segment_key, nested))
    reader = RowReader(schema.names, columns, options, [*holders, *nested])
    if reader.missing and not (segments and "audio" in columns):
        raise EartuneError(f"{path} has {reader.missing}.")
    if not segments:
        options.log.say(reader.description)
    names = dict.fromkeys((*reader.columns.values(), *reader.others, *segments))
    wanted = [name for name in names if name != holder]
    if holder and "path" in _parts_of_type(schema.field(holder).type):
        wanted.append(f"{holder}.path")

    def read(row: Row, where: str, locate: Callable[[str], str]) -> list[tuple[Entry, object]]:
        if segments:
            return list(ObjectReader(options, locate).read(row, where))
        return [reader.read(row, where, locate)]

    locator, class_names = AudioLocator(path, options), _class_names(schema, wanted)
    shard, number = str(path.absolute()), 0
    for group, (table, embeds) in enumerate(groups(wanted, holder)):
        starts = range(0, len(table), ROWS_AT_A_TIME)
        rows = (row for start in starts for row in table.slice(start, ROWS_AT_A_TIME).to_pylist())
        for index, row in enumerate(rows):
            number += 1
            where = f"{path}:{number}"
            for name, meanings in class_names.items():
                row[name] = meanings.get(row[name]) if type(row[name]) is int else row[name]
            if not (holder and embeds):
                yield from read(row, where, locator.locate)
                continue
            # The audio's old name serves only to make an id.
            old = row[holder].get("path") if isinstance(row.get(holder), dict) else row.get(holder)
            row[holder] = old or f"{path.stem}-{number}.wav"
            for item, channel in read(row, where, str):
                if isinstance(item, Utterance):
                    item = replace(item, audio=shard, source=ShardCell(holder, group, index))
                yield item, channel


def _class_names(schema: Any, columns: Sequence[str]) -> dict[str, dict[int, str]]:
    """Return the names of each column that `datasets` stores as class numbers."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: dict(enumerate(map(str, feature["names"])))
            for name, feature in features.items()
            if name in columns and isinstance(feature, dict) and "names" in feature
        }
    return {}


def _parts_of_type(kind: Any) -> dict[str, Any]:
    """Return a struct's types by name. Any other column stands for the bytes of one."""
    is_struct = str(kind).startswith("struct")
    return {field.name: field.type for field in kind} if is_struct else {"bytes": kind}


def _parts_of(column: Any) -> dict[str, Any]:
    names = _parts_of_type(column.type)
    return dict(zip(names, column.flatten() if column.type.num_fields else [column], strict=True))


@cached(LRUCache(KEPT_ARROW_FILES))
def _arrow_file(path: str, stamp: str) -> tuple[Any, list[Any]]:
    """Map a file's schema and batches. `stamp` keeps the cache from serving a changed file."""
    import pyarrow

    if Path(path).stat().st_size > MAX_ARROW_BYTES:
        raise EartuneError(
            f"{path} is over the limit of {MAX_ARROW_BYTES >> 30} GiB. Save it again with "
            'max_shard_size="500MB".'
        )
    with pyarrow.memory_map(path) as file:
        content = file.read_buffer()
    if content[:6].to_pybytes() == b"ARROW1":
        reader = pyarrow.ipc.open_file(content)
        batches = list(map(reader.get_batch, range(reader.num_record_batches)))
    else:
        batches = list(reader := pyarrow.ipc.open_stream(content))
    for batch in batches:
        batch.validate()
    return reader.schema, batches


# A group that is larger than the whole cache counts as filling it, so that it is kept too.
@cached(LRUCache(KEPT_ROW_GROUP_BYTES, lambda group: min(group.nbytes, KEPT_ROW_GROUP_BYTES)))
def _row_group(path: str, stamp: str, column: str, index: int) -> Any:
    """Read one column of a row group. `stamp` keeps the cache from serving a changed file."""
    with _parquet_file(path) as file:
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
def _parquet_file(path: str) -> Iterator[Any]:
    with _reading(path):
        import pyarrow.parquet

        # An open file, because pyarrow would take some names for the addresses of servers.
        with Path(path).open("rb") as raw, pyarrow.parquet.ParquetFile(raw) as file:
            yield file


@contextmanager
def _reading(path: str) -> Iterator[None]:
    """Turn the lack of pyarrow, and its errors, into eartune's own."""
    kind = "Arrow" if path.lower().endswith(ARROW_SUFFIX) else "Parquet"
    try:
        import pyarrow
    except ImportError:
        raise EartuneError(
            f'{path} is {kind}, which needs an extra. In the checkout: pip install ".[parquet]"'
        ) from None
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, IndexError) as error:
        detail = str(error).strip()[:200]
        raise AudioError(path, f"not a whole {kind} file; fetch it again ({detail})") from None
