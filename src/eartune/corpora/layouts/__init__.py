"""One reader per layout. Each yields an Utterance for a clip, or a Problem in its place."""

from collections.abc import Callable, Iterator
from pathlib import Path

from eartune.corpora.layouts import (
    elan,
    jsonl,
    kaldi,
    lhotse,
    librispeech,
    ljspeech,
    parquet,
    sidecar,
    stm,
    subtitles,
    table,
    textgrid,
    workbook,
)
from eartune.corpora.records import Problem, ReadOptions, Utterance

READERS: dict[str, Callable[[Path, ReadOptions], Iterator[Utterance | Problem]]] = {
    "jsonl": jsonl.read,
    "csv": table.read,
    "common_voice": table.read_common_voice,
    "kaldi": kaldi.read,
    "librispeech": librispeech.read,
    "ljspeech": ljspeech.read,
    "lhotse": lhotse.read,
    "sidecar": sidecar.read,
    "subtitles": subtitles.read,
    "parquet": parquet.read,
    "workbook": workbook.read,
    "textgrid": textgrid.read,
    "elan": elan.read,
    "stm": stm.read,
}
# These have no manifest: each folder of a tree is read on its own.
TREE_LAYOUTS = ("librispeech", "sidecar", "subtitles", "textgrid", "elan")
# A row of these may name its split.
TABLE_LAYOUTS = ("jsonl", "csv", "common_voice", "parquet", "workbook")
