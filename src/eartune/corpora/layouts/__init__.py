"""One reader per layout. Each yields an Utterance for a clip, or a Problem in its place."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from eartune.corpora.layouts import (
    arrow,
    chat,
    elan,
    fairseq,
    id_text,
    jsonl,
    kaldi,
    lhotse,
    ljspeech,
    sidecar,
    stm,
    subtitles,
    table,
    tar,
    textgrid,
    transcriber,
    workbook,
)
from eartune.corpora.records import Entry, ReadOptions


@dataclass(frozen=True)
class Reader:
    """How to read a layout, and how to tell it."""

    read: Callable[[Path, ReadOptions], Iterator[Entry]]
    suffixes: tuple[str, ...] = ()  # in lower case; without any, `detection` goes by the content
    holds_clips: Callable[[Path, ReadOptions], bool] = lambda *_: True  # if not all such files do
    is_table: bool = False  # a row may name its split, or its audio's path may
    is_tree: bool = False  # it has no manifest: each folder of a tree is read on its own
    is_annotations: bool = False  # such a tree, with a file of timed text for each recording
    needs_folder: bool = False  # it can't be read from one file
    gives_way: bool = False  # to any other manifest, which was most likely made from it


READERS = {
    "jsonl": Reader(jsonl.read, is_table=True),
    "csv": Reader(table.read, is_table=True),
    "common_voice": Reader(table.read_common_voice, is_table=True),
    "kaldi": Reader(kaldi.read, needs_folder=True),
    "librispeech": Reader(
        id_text.read_librispeech, (id_text.LIBRISPEECH_SUFFIX,), is_tree=True, needs_folder=True
    ),
    "id_text": Reader(id_text.read, is_table=True),
    "fairseq": Reader(fairseq.read, is_table=True),
    "ljspeech": Reader(ljspeech.read, is_table=True),
    "lhotse": Reader(lhotse.read),
    "sidecar": Reader(sidecar.read, is_tree=True, needs_folder=True),
    "json_sidecar": Reader(sidecar.read_json, is_tree=True),
    "subtitles": Reader(subtitles.read, subtitles.SUFFIXES, is_tree=True),
    "parquet": Reader(arrow.read_parquet, is_table=True),
    "arrow": Reader(arrow.read_arrow, (arrow.ARROW_SUFFIX,), arrow.is_saved_shard, is_table=True),
    "tar": Reader(tar.read, (tar.SUFFIX,), tar.holds_clips, gives_way=True),
    "workbook": Reader(
        workbook.read, (".xlsx", ".xlsm"), workbook.holds_clips, is_table=True, gives_way=True
    ),
    "textgrid": Reader(textgrid.read, (textgrid.SUFFIX,), is_tree=True, is_annotations=True),
    "elan": Reader(elan.read, (".eaf",), is_tree=True, is_annotations=True),
    "chat": Reader(chat.read, (".cha",), is_tree=True, is_annotations=True),
    "transcriber": Reader(transcriber.read, (".trs",), is_tree=True, is_annotations=True),
    "stm": Reader(stm.read, (".stm",), gives_way=True),
}
TREE_LAYOUTS = [name for name, reader in READERS.items() if reader.is_tree]
