"""Tell a layout from the content of a file or a folder."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from eartune.corpora.audio_paths import AUDIO_SUFFIXES, files_beside
from eartune.corpora.columns import match_columns
from eartune.corpora.layouts import (
    elan,
    librispeech,
    parquet,
    sidecar,
    stm,
    subtitles,
    textgrid,
    workbook,
)
from eartune.corpora.layouts.table import find_header
from eartune.corpora.records import Problem, ReadOptions, Utterance
from eartune.corpora.split_names import is_plain_name, split_of
from eartune.corpora.text_files import peek_lines
from eartune.errors import EartuneError

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".manifest")
MANIFEST_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".parquet", *workbook.SUFFIXES, *stm.SUFFIXES)
ANNOTATION_SUFFIXES = {"textgrid": textgrid.SUFFIXES, "elan": elan.SUFFIXES}
KALDI_FILES = ("wav.scp", "text", "segments", "utt2spk")
UNTRANSCRIBED = "untranscribed"  # audio, with nothing beside it that holds text
MAX_OTHER_FILES = 200  # that are no manifests, before the rest of a folder is taken to be the same

_JSON_KEY = re.compile(r'"([^"\\]{1,60})"\s*:')
_LAYOUTS_ALIKE = ({"csv", "common_voice", "ljspeech"}, {"jsonl", "lhotse"})


class Manifest(NamedTuple):
    path: Path  # a file, or a folder for the layouts that are made of several files
    layout: str
    speaker: str | None = None  # of every clip, where only the folder's name tells
    # Its clips are often an earlier form of another manifest's, so it is read only if none is.
    gives_way: bool = False
    rows: Sequence[Utterance | Problem] | None = None  # if only these of its rows are meant
    reading: Sequence[str] = ()  # what its reader said while it read those


def manifest_of_file(path: Path, options: ReadOptions) -> Manifest:
    """For a file that the user named. If unsure, it picks the reader that will explain best."""
    name = path.name.lower()
    if name.endswith(AUDIO_SUFFIXES):
        raise EartuneError(f"{path} is audio, not a corpus. Give its folder, or a manifest.")
    is_kaldi = name in KALDI_FILES and path.with_name("wav.scp").is_file()
    if options.layout:
        layout = options.layout
    elif is_kaldi:
        layout = "kaldi"
    elif name.endswith(librispeech.TRANSCRIPTS_SUFFIX):
        layout = "librispeech"
    elif name.endswith(subtitles.SUFFIXES):
        layout = "subtitles"
    elif annotated := [key for key, ends in ANNOTATION_SUFFIXES.items() if name.endswith(ends)]:
        layout = annotated[0]
    else:
        layout = _layout_by_content(path, options) or _layout_by_suffix(name)
    return Manifest(path.parent if layout in ("kaldi", "librispeech", "sidecar") else path, layout)


def manifests_in(folder: Path, names: Sequence[str], options: ReadOptions) -> list[Manifest]:
    """Those directly in the folder. A manifest outranks transcripts that lie beside the audio."""
    recordings = [folder / name for name in names if name.lower().endswith(AUDIO_SUFFIXES)]
    found = [Manifest(folder, "kaldi")] if "wav.scp" in names else []
    found += _manifest_files(folder, names, {audio.stem for audio in recordings}, options)
    if any(name.endswith(librispeech.TRANSCRIPTS_SUFFIX) for name in names) and not found:
        found = [Manifest(folder, "librispeech")]
    found = _of_chosen_layout(found, options)
    if any(not manifest.gives_way for manifest in found):
        return found

    beside = []
    if recordings and any(map(files_beside(folder, sidecar.SUFFIXES), recordings)):
        beside.append(Manifest(folder, "sidecar"))
    if recordings and any(map(subtitles.subtitles_beside(folder), recordings)):
        beside.append(Manifest(folder, "subtitles"))
    beside = _of_chosen_layout(beside, options)
    # An aligner writes TextGrids of the same speech beside its transcripts, or in a folder apart.
    annotated = [
        Manifest(folder, layout, gives_way=bool(beside) or not recordings)
        for layout, suffixes in ANNOTATION_SUFFIXES.items()
        if any(name.lower().endswith(suffixes) for name in names)
    ]
    found += beside + _of_chosen_layout(annotated, options)
    return found or ([Manifest(folder, UNTRANSCRIBED)] if recordings else [])


def is_corpus_file(path: Path) -> bool:
    """Whether it is a recording, a manifest, or a transcript beside a recording."""
    recording_of = files_beside(path.parent, AUDIO_SUFFIXES)
    is_beside_audio = any(map(recording_of, (path, path.with_suffix(""))))  # as talk.en.vtt is
    is_kaldi = path.name in KALDI_FILES
    return is_beside_audio or is_kaldi or _layout_by_content(path, ReadOptions()) is not None


def has_manifest_suffix(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(MANIFEST_SUFFIXES)


def _of_chosen_layout(found: list[Manifest], options: ReadOptions) -> list[Manifest]:
    """A chosen layout selects among manifests, or overrules the guess among similar layouts."""
    if options.layout is None:
        return found
    alike = next((kin for kin in _LAYOUTS_ALIKE if options.layout in kin), set())
    return [manifest for manifest in found if manifest.layout == options.layout] or [
        Manifest(manifest.path, options.layout) for manifest in found if manifest.layout in alike
    ]


def _manifest_files(
    folder: Path, names: Sequence[str], audio_stems: set[str], options: ReadOptions
) -> list[Manifest]:
    found, others = [], 0
    for name in names:
        is_table = has_manifest_suffix(name)
        if not (is_table or name.lower().endswith(".txt")):
            continue
        path, is_plain = folder / name, is_plain_name(name)
        is_sidecar = path.stem in audio_stems and not name.lower().endswith(stm.SUFFIXES)
        if is_sidecar or name.startswith("~$"):  # which is Excel's lock on an open workbook
            continue
        if not (is_plain or (is_table and others < MAX_OTHER_FILES)):
            continue
        layout = _layout_by_content(path, options) if path.is_file() else None
        # A train.csv that makes no sense must be an error, not a split that is quietly missing.
        names_a_split = is_plain and is_table and split_of(PurePath(name)) is not None
        if layout or names_a_split or name.lower().endswith(".parquet"):
            layout = layout or _layout_by_suffix(name)
            gives_way = layout in ("workbook", "stm") or (
                layout == "lhotse" and "supervision" in name.lower() and "cuts" not in name.lower()
            )
            found.append(Manifest(path, layout, gives_way=gives_way))
        else:
            others += 1
    return found


def _layout_by_suffix(name: str) -> str:
    name = name.lower().removesuffix(".gz")
    if name.endswith(".parquet"):
        return "parquet"
    if name.endswith(workbook.SUFFIXES):
        return "workbook"
    return "jsonl" if name.endswith(JSON_SUFFIXES) else "csv"


def _layout_by_content(path: Path, options: ReadOptions) -> str | None:
    if path.name.lower().endswith(workbook.SUFFIXES):
        return "workbook" if workbook.holds_clips(path, options) else None
    if path.name.lower().removesuffix(".gz").endswith(stm.SUFFIXES):
        return "stm"
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(len(parquet.MAGIC)) == parquet.MAGIC:
            return "parquet"
    lines = [line for line in peek_lines(path, options.encoding) if line.strip()]
    if any(line.lstrip("[ \t").startswith("{") for line in lines[:5]):
        keys = dict.fromkeys(_JSON_KEY.findall("\n".join(lines)))
        if "supervisions" in keys:
            return "lhotse"
        if {"audio", "text"} <= match_columns(keys, options.columns).keys():
            return "jsonl"
        if {"recording_id", "start", "duration", "text"} <= keys.keys():
            return "lhotse"
    header = find_header(lines, options)
    if header and header.is_complete:
        return "common_voice" if header.is_common_voice else "csv"
    piped = [line for line in lines if "|" in line and not line.startswith(("|", "{"))]
    return "ljspeech" if len(piped) > len(lines) / 2 else None
