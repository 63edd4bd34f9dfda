"""Find the manifests at a path, and tell the layout of each from its name and its content."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from eartune.corpora.audio_paths import (
    RecordingTree,
    files_beside,
    files_in,
    is_audio,
    walk_folders,
)
from eartune.corpora.checks.unread_files import files_under, list_by_kind
from eartune.corpora.columns import match_columns
from eartune.corpora.layouts import (
    READERS,
    TREE_LAYOUTS,
    arrow,
    fairseq,
    id_text,
    jsonl,
    sidecar,
    subtitles,
    tar,
    textgrid,
)
from eartune.corpora.layouts.table import find_header
from eartune.corpora.records import Entry, ReadingLog, ReadOptions, Utterance
from eartune.corpora.split_names import is_plain_name, split_of
from eartune.corpora.text_files import check_encoding_name, peek_lines, shared_encoding
from eartune.errors import EartuneError

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".manifest")
SHARED_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".parquet")  # which tell no one layout
LIST_SUFFIXES = (".txt", ".list", ".lst")  # which are mostly of other things than manifests
KALDI_FILES = ("wav.scp", "text", "segments", "utt2spk")
UNTRANSCRIBED = "untranscribed"  # audio, with nothing beside it that holds text
MAX_BARE_FOLDERS = 20_000  # in a row: this is a home folder, not a corpus
MAX_OTHER_FILES = 200  # that are no manifests, before the rest of a folder is taken to be the same
FILES_TRIED = 20  # of a folder, or rows of a table, to see whether they name recordings

_LAYOUTS_ALIKE = (
    {"csv", "common_voice", "ljspeech", "id_text", "fairseq"},
    {"jsonl", "lhotse", "tar"},
)
_SHORT_FILES = {"sidecar": sidecar.SUFFIXES, "textgrid": (textgrid.SUFFIX,)}  # by layout

Listing = tuple[Path, list[str]]  # a folder and the names of some of its files


class Manifest(NamedTuple):
    path: Path  # a file, or a folder for the layouts that are made of several files
    layout: str
    speaker: str | None = None  # of every clip, where only the folder's name tells
    # Its clips are often an earlier form of another manifest's, so it is read only if none is.
    gives_way: bool = False
    rows: Sequence[Entry] | None = None  # if only these of its rows are meant
    log: ReadingLog | None = None  # what its reader said while it read those
    encoding: str | None = None  # if that was told from all of the corpus's files together
    recordings: RecordingTree | None = None

    def read(self, options: ReadOptions) -> Iterator[Entry]:
        options.log.files.add(str(self.path))
        if self.rows is not None:
            options.log.include(self.log or ReadingLog())
            yield from self.rows
            return
        encoding = options.encoding or self.encoding
        options = replace(options, encoding=encoding, recordings=self.recordings)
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
    options = replace(options, recordings=RecordingTree(root, options.audio_root))
    found = _find(root, options)
    short = (
        file
        for manifest in found
        if manifest.layout in _SHORT_FILES and manifest.path.is_dir() and not options.encoding
        for file in files_in(manifest.path, _SHORT_FILES[manifest.layout])
    )
    encoding = shared_encoding(short)
    return [
        m._replace(
            recordings=options.recordings, encoding=encoding if m.layout in _SHORT_FILES else None
        )
        for m in found
    ]


def is_corpus_file(path: Path) -> bool:
    """Whether it is a recording, a manifest, or a transcript beside a recording."""
    if sidecar.recording_beside(path) or path.name in KALDI_FILES:
        return True
    return _layout_by_content(path, ReadOptions()) is not None


def _find(root: Path, options: ReadOptions) -> list[Manifest]:
    # os.path, because Path raises for a name that is too long or a folder that is closed to us.
    if os.path.isfile(root):  # noqa: PTH113
        return [_manifest_of_file(root, options)]
    if not os.path.isdir(root):  # noqa: PTH112
        raise EartuneError(f"There is no corpus at {root}: it is not a file or a folder.")
    leftovers: list[Listing] = []
    found = list(_walk(root, options, leftovers))
    if any(m.layout == "tar" and m.path.suffix != tar.SUFFIX for m in found):
        found = [m for m in found if m.path.suffix != tar.SUFFIX]  # their list stands for them
    layouts = {manifest.layout for manifest in found if not manifest.gives_way} - {UNTRANSCRIBED}
    if len(layouts) == 1 and layouts <= set(TREE_LAYOUTS):
        # Here a folder of audio without any text is a fault, and its reader will report it.
        (layout,) = layouts
        return [Manifest(m.path, layout) if m.layout == UNTRANSCRIBED else m for m in found]
    if transcribed := [manifest for manifest in found if manifest.layout != UNTRANSCRIBED]:
        return transcribed
    if named := _of_chosen_layout(list(_naming_audio_by_id(leftovers, options)), options):
        return named
    tables = [
        path
        for path in sorted([*root.glob("*"), *root.glob("*/metadata.*")])
        if _has_manifest_suffix(path.name) and path.name[0] not in ".~" and path.is_file()
        if tar.SUFFIX not in path.suffixes or not found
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


def _walk(root: Path, options: ReadOptions, leftovers: list[Listing]) -> Iterator[Manifest]:
    """Yield each folder's manifests, and add its other text files to `leftovers`."""

    def refuse_unless_aside(error: OSError) -> None:
        path = Path(error.filename)
        if path == root or split_of(path.relative_to(root)):
            raise EartuneError(f"Cannot read {path}: {error.strerror}.")

    bare_folders = 0
    for name, subfolders, files in walk_folders(root, refuse_unless_aside):
        here = _manifests_in(folder := Path(name), files, options)
        if texts := list(islice(filter(_may_hold_text, files), MAX_OTHER_FILES)):
            leftovers.append((folder, texts))
        yield from here
        bare_folders = 0 if here else bare_folders + 1
        if bare_folders > MAX_BARE_FOLDERS:
            raise EartuneError(
                f"Gave up after {MAX_BARE_FOLDERS:,} folders under {root} that hold no corpus. "
                "Give the corpus's own folder."
            )
        if any(not (m.gives_way or m.layout in (UNTRANSCRIBED, *TREE_LAYOUTS)) for m in here):
            # What lies below a manifest is its audio, unless it is a split not yet found.
            known = {split_of(manifest.path.relative_to(root)) for manifest in here}
            subfolders[:] = [s for s in subfolders if split_of(Path(s)) not in (None, *known)]


def _naming_audio_by_id(listings: Sequence[Listing], options: ReadOptions) -> Iterator[Manifest]:
    """Find transcripts that lie apart from their recordings, and only name them.

    This lists all the audio, so it is for a corpus in which nothing else was found.
    """
    assert options.recordings
    misses = 0
    for folder, names in listings:
        stems = [name.rpartition(".")[0] for name in names if name.endswith(sidecar.SUFFIXES)]
        stems, near = stems[:FILES_TRIED], os.path.abspath(folder)  # noqa: PTH100
        if 2 * sum(bool(options.recordings.named(stem, near)) for stem in stems) > len(stems):
            yield Manifest(folder, "sidecar")
            continue
        found = []
        for path in (folder / name for name in names):
            if misses < MAX_OTHER_FILES and path.is_file():
                layout = _layout_by_ids(path, options)
                found += [Manifest(path, layout)] if layout else []
                misses += not layout
        yield from [m for m in found if id_text.is_named_like_transcripts(m.path)] or found


def _layout_by_ids(path: Path, options: ReadOptions) -> str | None:
    """Tell the layout of a file that has no paths, if its ids are the names of recordings."""
    lines = peek_lines(path, options.encoding)
    keys, header = jsonl.keys_among(lines), find_header(lines, options)
    if (
        not {"id", "text"}
        <= match_columns(keys or (header.names if header else ()), options).keys()
    ):
        return "id_text" if not keys and id_text.holds_clips(path, options) else None
    layout, trial = "jsonl" if keys else "csv", replace(options, log=ReadingLog())
    with contextlib.suppress(EartuneError):
        first = islice(READERS[layout].read(path, trial), FILES_TRIED)
        return layout if any(isinstance(item, Utterance) for item in first) else None
    return None


def _may_hold_text(name: str) -> bool:
    name = name.lower().removesuffix(".gz")
    return name == "text" or name.endswith((*SHARED_SUFFIXES, *LIST_SUFFIXES, ".lab", ".trans"))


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
        or ("json_sidecar" if name.endswith(".json") and sidecar.recording_beside(path) else None)
        or _layout_by_ids(path, options)
        or _likeliest_layout(name)
    )
    return Manifest(path.parent if READERS[layout].needs_folder else path, layout)


def _manifests_in(folder: Path, names: Sequence[str], options: ReadOptions) -> list[Manifest]:
    """Find those directly in the folder. A manifest outranks transcripts beside the audio."""
    audio_names = list(filter(is_audio, names))
    found = [Manifest(folder, "kaldi")] if "wav.scp" in names else []
    found += _manifest_files(
        folder, names, {name.rpartition(".")[0] for name in audio_names}, options
    )
    if any(name.endswith(READERS["librispeech"].suffixes) for name in names) and not found:
        found = [Manifest(folder, "librispeech")]
    found = _of_chosen_layout(found, options)
    if any(not manifest.gives_way for manifest in found):
        return found

    suffixes = {f".{name.rpartition('.')[2].lower()}" for name in names}
    may_have_text = not suffixes.isdisjoint((*sidecar.SUFFIXES, *subtitles.SUFFIXES, ".json"))
    recordings = [folder / name for name in audio_names] if may_have_text else []
    beside = []
    if recordings and any(map(files_beside(folder, sidecar.SUFFIXES), recordings)):
        beside.append(Manifest(folder, "sidecar"))
    if recordings and any(map(subtitles.subtitles_beside(folder), recordings)):
        beside.append(Manifest(folder, "subtitles"))
    beside = _of_chosen_layout(beside, options)
    # An aligner writes TextGrids of the same speech beside its transcripts, or in a folder apart.
    annotated = [
        Manifest(folder, layout, gives_way=bool(beside) or not audio_names)
        for layout, reader in READERS.items()
        if reader.is_annotations and not suffixes.isdisjoint(reader.suffixes)
    ]
    if recordings and ".json" in suffixes:
        files = islice(filter(None, map(files_beside(folder, [".json"]), recordings)), FILES_TRIED)
        if any(sidecar.holds_a_transcript(file, options) for file in files):
            # A model's output, of which any other transcript is most likely the correction.
            annotated.append(Manifest(folder, "json_sidecar", gives_way=bool(beside or annotated)))
    found += beside + _of_chosen_layout(annotated, options)
    return found or ([Manifest(folder, UNTRANSCRIBED)] if audio_names else [])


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
    found = []
    others: Counter[bool] = Counter()  # by whether they lie beside a recording of their name
    for name in names:
        is_table, is_list = _has_manifest_suffix(name), name.lower().endswith(LIST_SUFFIXES)
        # ~$ begins Excel's lock on an open workbook.
        if not (is_table or is_list) or name.startswith("~$") or name in arrow.DESCRIPTION_FILES:
            continue
        path, is_plain = folder / name, is_plain_name(name)
        is_beside_audio = path.stem in audio_stems
        is_tried = is_plain or (is_table and others[is_beside_audio] < MAX_OTHER_FILES)
        if not is_tried or (is_beside_audio and is_list):
            continue
        layout = _layout_by_content(path, options) if path.is_file() else None
        names_a_split = is_plain and not is_beside_audio and split_of(PurePath(name)) is not None
        if names_a_split and not layout and path.is_file():
            layout = _layout_by_ids(path, options)
        # A train.csv that makes no sense must be an error, not a split that is quietly missing.
        must_be_one = names_a_split and is_table and tar.SUFFIX not in path.suffixes
        if layout or must_be_one or name.lower().endswith(".parquet"):
            layout = layout or _likeliest_layout(name)
            found.append(Manifest(path, layout, gives_way=_gives_way(path, layout)))
        else:
            others[is_beside_audio] += 1
    return found


def _gives_way(path: Path, layout: str) -> bool:
    name = path.name.lower()
    if layout == "tar" and name.endswith(JSON_SUFFIXES):
        return False  # NeMo's, below which lie only parts of it
    if layout == "lhotse":
        return "supervision" in name and "cuts" not in name
    # WeNet makes its data.list from the Kaldi files beside it.
    return READERS[layout].gives_way or layout == "id_text" or name.endswith(".list")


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
        if file.read(len(arrow.PARQUET_MAGIC)) == arrow.PARQUET_MAGIC:
            return "parquet"
    lines = peek_lines(path, options.encoding)
    if tar.lists_shards(path, lines):
        return "tar"
    if fairseq.is_one(path, lines):
        return "fairseq"
    keys = jsonl.keys_among(lines)
    if "supervisions" in keys:
        return "lhotse"
    if {"audio", "text"} <= match_columns(keys, options).keys():
        return "jsonl"
    if {"recording_id", "start", "duration", "text"} <= set(keys):
        return "lhotse"
    header = find_header(lines, options)
    if header and header.is_complete:
        return "common_voice" if header.is_common_voice else "csv"
    piped = [line for line in lines if "|" in line and not line.startswith(("|", "{"))]
    return "ljspeech" if len(piped) > len(lines) / 2 else None
