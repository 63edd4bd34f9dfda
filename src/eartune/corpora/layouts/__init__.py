"""One reader per layout. Each yields an Utterance for a clip, or a Problem in its place."""

from collections.abc import Callable, Iterator
from pathlib import Path

from eartune.corpora.layouts import jsonl, kaldi
from eartune.corpora.records import Problem, ReadOptions, Utterance

READERS: dict[str, Callable[[Path, ReadOptions], Iterator[Utterance | Problem]]] = {
    "jsonl": jsonl.read,
    "kaldi": kaldi.read,
}
FOLDER_LAYOUTS = ("librispeech", "sidecar", "subtitles")
