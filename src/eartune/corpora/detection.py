"""Find the manifests at a path, and tell the layout of each from its name and its content."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple

from eartune.corpora.audio_paths import AUDIO_SUFFIXES, files_beside, is_audio
from eartune.corpora.checks.unread_files import files_under, list_by_kind
from eartune.corpora.columns import match_columns
from eartune.corpora.layouts import READERS, TREE_LAYOUTS, parquet, sidecar, subtitles
from eartune.corpora.layouts.table import find_header
from eartune.corpora.records import Entry, ReadOptions, Utterance
from eartune.corpora.split_names import is_plain_name, split_of
from eartune.corpora.text_files import check_encoding_name, peek_lines
from eartune.errors import EartuneError

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".manifest")
SHARED_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".parquet")  # which tell no one layout
KALDI_FILES = ("wav.scp", "text", "segments", "utt2spk")
UNTRANSCRIBED = "untranscribed"  # audio, with nothing beside it that holds text
MAX_DEPTH = 6
MAX_BARE_FOLDERS = 20_000  # in a row: this is a home folder, not a corpus
MAX_OTHER_FILES = 200  # that are no manifests, before the rest of a folder is taken to be the same

_JSON_KEY = re.compile(r'"([^"\\]{1,60})"\s*:')
_LAYOUTS_ALIKE = ({"csv", "common_voice", "ljspeech"}, {"jsonl", "lhotse"})


class Manifest(NamedTuple):
    path: Path  # a file, or a folder for the layouts that are made of several files
    layout: str
    speaker: str | None = None  # of every clip, where only the folder's name tells
    # Its clips are often an earlier form of another manifest's, so it is read only if none is.
    gives_way: bool = False
    rows: Sequence[Entry] | None = None  # if only these of its rows are meant
    reading: Sequence[str] = ()  # what its reader said while it read those

    def read(self, options: ReadOptions) -> Iterator[Entry]:
        options.log.files.add(str(self.path))
        if self.rows is not None:
            options.log.statements.update(dict.fromkeys(self.reading))
            yield from self.rows
            return
        for item in READERS[self.layout].read(self.path, options):
            if self.speaker and isinstance(item, Utterance) and not item.speaker:
                item = replace(item, speaker=self.speaker)
            yield item


def find_manifests(root: Path, options: ReadOptions) -> list[Manifest]:
    if options.layout is not None and options.layout not in READERS:
        raise EartuneError(
            f"There is no layout {options.layout!r}. "
            f"Set data.layout (--layout) to one of {', '.join(READERS)}."
        )
    check_encoding_name(options.encoding, root)
    # os.path, because Path raises for a name that is too long or a folder that is closed to us.
    if os.path.isfile(root):  # noqa: PTH113
        return [_manifest_of_file(root, options)]
    if not os.path.isdir(root):  # noqa: PTH112
        raise EartuneError(f"There is no corpus at {root}: it is not a file or a folder.")
    found = list(_walk(root, options))
    layouts = {manifest.layout for manifest in found if not manifest.gives_way} - {UNTRANSCRIBED}
    if len(layouts) == 1 and layouts <= set(TREE_LAYOUTS):
        # Here a folder of audio without any text is a fault, and its reader will report it.
        (layout,) = layouts
        return [Manifest(m.path, layout) if m.layout == UNTRANSCRIBED else m for m in found]
    if transcribed := [manifest for manifest in found if manifest.layout != UNTRANSCRIBED]:
        return transcribed
    tables = [
        path
        for path in sorted([*root.glob("*"), *root.glob("*/metadata.*")])
        if _has_manifest_suffix(path.name) and path.name[0] not in ".~" and path.is_file()
    ]
    if tables and options.layout is None and not tables[0].name.endswith(".json"):
        return [_manifest_of_file(tables[0], options)]  # its reader will say what it lacks
    what = "audio, but no transcripts," if found else "no corpus"
    chosen = f" with the layout {options.layout}" if options.layout else ""
    others = [path for path in files_under(root) if not is_audio(path)]
    unknown = f" It can't read {list_by_kind(others, root)}." if found and others else ""
    raise EartuneError(
        f"Found {what} in {root}{chosen}.{unknown} The simplest corpus is a "
        "metadata.csv with the columns file_name and text; docs/corpora.md shows every layout "
        f"({', '.join(READERS)})."
    )


def is_corpus_file(path: Path) -> bool:
    """Whether it is a recording, a manifest, or a transcript beside a recording."""
    recording_of = files_beside(path.parent, AUDIO_SUFFIXES)
    is_beside_audio = any(map(recording_of, (path, path.with_suffix(""))))  # as talk.en.vtt is
    is_kaldi = path.name in KALDI_FILES
    return is_beside_audio or is_kaldi or _layout_by_content(path, ReadOptions()) is not None


def _walk(root: Path, options: ReadOptions) -> Iterator[Manifest]:
    def refuse_unless_aside(error: OSError) -> None:
        path = Path(error.filename)
        if path == root or split_of(path.relative_to(root)):
            raise EartuneError(f"Cannot read {path}: {error.strerror}.")

    visited: set[str] = set()
    bare_folders = 0
    for name, subfolders, files in os.walk(root, onerror=refuse_unless_aside, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        here = _manifests_in(folder, sorted(f for f in files if not f.startswith(".")), options)
        yield from here
        bare_folders = 0 if here else bare_folders + 1
        if bare_folders > MAX_BARE_FOLDERS:
            raise EartuneError(
                f"Gave up after {MAX_BARE_FOLDERS:,} folders under {root} that hold no corpus. "
                "Give the corpus's own folder."
            )
        below = [name for name in subfolders if not name.startswith((".", "__"))]
        if any(not (m.gives_way or m.layout in (UNTRANSCRIBED, *TREE_LAYOUTS)) for m in here):
            # What lies below a manifest is its audio, unless it is a split not yet found.
            known = {split_of(manifest.path.relative_to(root)) for manifest in here}
            below = [name for name in below if split_of(Path(name)) not in (None, *known)]
        too_deep = len(folder.relative_to(root).parts) >= MAX_DEPTH
        subfolders[:] = [] if too_deep else sorted(below)


def _manifest_of_file(path: Path, options: ReadOptions) -> Manifest:
    """Tell the layout of a file that the user named. If unsure, pick the one that explains best."""
    name = path.name.lower()
    if is_audio(name):
        raise EartuneError(f"{path} is audio, not a corpus. Give its folder, or a manifest.")
    is_kaldi = name in KALDI_FILES and path.with_name("wav.scp").is_file()
    layout = (
        options.layout
        or ("kaldi" if is_kaldi else _layout_with_suffix(name, is_tree=True))
        or _layout_by_content(path, options)
        or _likeliest_layout(name)
    )
    return Manifest(path.parent if READERS[layout].needs_folder else path, layout)


def _manifests_in(folder: Path, names: Sequence[str], options: ReadOptions) -> list[Manifest]:
    """Find those directly in the folder. A manifest outranks transcripts beside the audio."""
    recordings = [folder / name for name in names if is_audio(name)]
    found = [Manifest(folder, "kaldi")] if "wav.scp" in names else []
    found += _manifest_files(folder, names, {audio.stem for audio in recordings}, options)
    if any(name.endswith(READERS["librispeech"].suffixes) for name in names) and not found:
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
        for layout, reader in READERS.items()
        if reader.is_annotations and any(name.lower().endswith(reader.suffixes) for name in names)
    ]
    found += beside + _of_chosen_layout(annotated, options)
    return found or ([Manifest(folder, UNTRANSCRIBED)] if recordings else [])


def _has_manifest_suffix(name: str) -> bool:
    name = name.lower().removesuffix(".gz")
    return name.endswith(SHARED_SUFFIXES) or bool(_layout_with_suffix(name))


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
        is_table = _has_manifest_suffix(name)
        if not (is_table or name.lower().endswith(".txt")):
            continue
        path, is_plain = folder / name, is_plain_name(name)
        is_sidecar = path.stem in audio_stems and not name.lower().endswith(READERS["stm"].suffixes)
        if is_sidecar or name.startswith("~$"):  # which is Excel's lock on an open workbook
            continue
        if not (is_plain or (is_table and others < MAX_OTHER_FILES)):
            continue
        layout = _layout_by_content(path, options) if path.is_file() else None
        # A train.csv that makes no sense must be an error, not a split that is quietly missing.
        names_a_split = is_plain and is_table and split_of(PurePath(name)) is not None
        if layout or names_a_split or name.lower().endswith(".parquet"):
            layout = layout or _likeliest_layout(name)
            gives_way = READERS[layout].gives_way or (
                layout == "lhotse" and "supervision" in name.lower() and "cuts" not in name.lower()
            )
            found.append(Manifest(path, layout, gives_way=gives_way))
        else:
            others += 1
    return found


def _layout_with_suffix(name: str, is_tree: bool = False) -> str | None:
    for layout, reader in READERS.items():
        if reader.is_tree == is_tree and name.endswith(reader.suffixes):
            return layout
    return None


def _likeliest_layout(name: str) -> str:
    """Choose by name, for a file whose content fits no layout. The reader will say why not."""
    name = name.lower().removesuffix(".gz")
    if name.endswith(".parquet"):
        return "parquet"
    if name.endswith(JSON_SUFFIXES):
        return "jsonl"
    return _layout_with_suffix(name) or "csv"


def _layout_by_content(path: Path, options: ReadOptions) -> str | None:
    name = path.name.lower().removesuffix(".gz")
    if layout := _layout_with_suffix(name):
        if READERS[layout].holds_clips(path, options):
            return layout
        if not name.endswith(SHARED_SUFFIXES):
            return None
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
