"""Turn the audio paths written in a manifest into paths on this machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePath
from urllib.parse import unquote

from eartune.corpora.fields import BadValueError, shorten
from eartune.corpora.records import ReadOptions
from eartune.corpora.split_names import split_of
from eartune.errors import EartuneError

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".webm", ".m4a", ".mp4", ".aac", ".oga"),
    *(".aif", ".aiff", ".amr", ".au", ".caf", ".mka", ".mkv", ".mov", ".wma", ".3gp"),
)
AUDIO_FOLDERS = ("clips", "wavs", "wav", "audio", "audios", "sph")
MAX_FOLDERS_UP = 4
MAX_DEPTH = 6  # of the folders that are searched below a corpus's
MAX_TREE_ENTRIES = 3_000_000
# After this many, paths go where the last one was found: a huge manifest is read without the disk.
MAX_SEARCHES = 20_000
MAX_FAILED_SEARCHES = 500

_ROOT_VARIABLE = re.compile(r"^(\$\w+|\$?\{\w+\})/")  # SpeechBrain's $data_root/
_LABEL_STUDIO = re.compile(r"/data/(?:local-files/\?d=|upload/(?:\d+/)?)")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before a file's name
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")

_Recipe = tuple[str, int, str]  # a folder to put in front, leading parts to drop, a suffix to add


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def walk_folders(
    top: str | Path, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walk as `os.walk` does, in order and through links, but without hidden or deep folders."""
    visited: set[str] = set()
    for folder, subfolders, names in os.walk(top, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        too_deep = len(PurePath(folder).parts) - len(PurePath(top).parts) >= MAX_DEPTH
        shown = (name for name in subfolders if not name.startswith((".", "__")))
        subfolders[:] = [] if too_deep else sorted(shown)
        yield folder, subfolders, sorted(name for name in names if name[0] != ".")


class RecordingTree:
    """A corpus's recordings by their names, wherever they lie. It lists them when first asked."""

    def __init__(self, root: Path, audio_root: str | None) -> None:
        top = Path(os.path.abspath(os.path.expanduser(audio_root or root)))  # noqa: PTH100, PTH111
        self._tops = [top]
        if not os.path.isdir(top):  # noqa: PTH112 (a manifest, which may lie beside their folder)
            self._tops = [top.parent, *(top.parent.parent / name for name in AUDIO_FOLDERS)]
        self._folders: set[str] = set()  # that hold a recording, at any depth
        self._namesakes: dict[str, list[str]] = defaultdict(list)

    def named(self, name: str, near: str) -> list[str]:
        """Find those with this name or stem, below the nearest folder to `near` that has any."""
        has_suffix, name = is_audio(name), name if name.isascii() else composed(name)
        stem = name.rpartition(".")[0] if has_suffix else name
        if (first := self._first_named.get(stem)) is None:
            return []
        while near and near not in self._folders:
            near = near.rpartition("/")[0]
        paths = (first, *self._namesakes.get(stem, ()))
        found = [path for path in paths if path.startswith(f"{near}/")]
        return [path for path in found if composed(path).endswith(name)] if has_suffix else found

    @cached_property
    def _first_named(self) -> dict[str, str]:
        first_named: dict[str, str] = {}
        entries = 0
        for folder, _, names in (each for top in self._tops for each in walk_folders(top)):
            recordings = list(filter(is_audio, names))
            for name in recordings:
                stem, path = composed(name.rpartition(".")[0]), f"{folder}/{name}"
                if first_named.setdefault(stem, path) != path:
                    self._namesakes[stem].append(path)
            if recordings and folder not in self._folders:
                self._folders |= {folder, *map(str, PurePath(folder).parents)}
            if (entries := entries + 1 + len(names)) > MAX_TREE_ENTRIES:
                break
        return first_named


class AudioLocator:
    """Finds the audio that a manifest names. `manifest` is a file, or a folder of such files."""

    def __init__(self, manifest: Path, options: ReadOptions) -> None:
        manifest_folder = manifest if manifest.is_dir() else manifest.parent
        audio_root, self._tree = options.audio_root, options.recordings
        self._split = split_of(PurePath(manifest_folder.name, manifest.name))
        self._is_finding_by_name = False
        self._rerooted = audio_root is not None
        if audio_root is None:
            folder = Path(os.path.abspath(manifest_folder))  # noqa: PTH100 (keeps symlinks)
            further = [*folder.parents[1:MAX_FOLDERS_UP], Path.cwd()]
            folders = [folder, folder.parent, *(folder / name for name in AUDIO_FOLDERS), *further]
            folders += [folder.parent / name for name in AUDIO_FOLDERS]
        else:
            folder = Path(audio_root).expanduser().absolute()
            if not folder.is_dir():
                raise EartuneError(f"data.audio_root (--audio-root) is not a folder: {audio_root}")
            folders = [folder, *(folder / name for name in AUDIO_FOLDERS)]
        self._folders = [f"{folder}/".replace("//", "/") for folder in folders if folder.is_dir()]
        self.first_folder = self._folders[0]
        self._last_found: _Recipe = (self.first_folder, 0, "")
        self._searches = self._failures = 0
        self._listings: dict[str, dict[str, str]] = {}

    def locate(self, written: str) -> str:
        """The file if it can be found, else the likeliest place, for the message.

        Raises BadValueError for a bare name that several recordings have.
        """
        path = written.replace("\\", "/").removeprefix("./").removeprefix("file://")
        if path[:1] in "${":
            path = _ROOT_VARIABLE.sub("", path)
        elif path.startswith("~/"):
            path = f"{Path.home()}{path[1:]}"
        elif (served := _LABEL_STUDIO.match(path)) and not os.path.isfile(path):  # noqa: PTH113
            path = unquote(path[served.end() :])
            return self._by_name(_UPLOAD_PREFIX.sub("", path)) or self.locate(path)
        if not self._rerooted and _ABSOLUTE.match(path):
            return self._as_stored(path)
        if self._is_finding_by_name and (named := self._by_name(path)):
            return named
        if self._searches < MAX_SEARCHES and self._failures < MAX_FAILED_SEARCHES:
            self._searches += 1
            for recipe in self._recipes(path):
                if os.path.isfile(found := self._as_stored(_follow(recipe, path))):  # noqa: PTH113
                    self._last_found = recipe
                    return found
            if named := self._by_name(path):
                self._is_finding_by_name = True
                return named
            self._failures += 1
        return self._as_stored(_follow(self._last_found, path))

    def _by_name(self, name: str) -> str | None:
        if self._tree is None or "/" in name:
            return None
        found = self._tree.named(name, self.first_folder[:-1])
        if len(found) > 1:  # of talk.flac and talk.wav, either will do
            by_folder = {path.rpartition("/")[0]: path for path in reversed(found)}
            own = [path for each, path in by_folder.items() if split_of(Path(each)) == self._split]
            found = own if self._split and own else list(by_folder.values())
        if len(found) > 1:
            raise BadValueError(
                f"{shorten(name)} may be {found[-1]} or {found[-2]}; write its folder too, or set "
                "data.audio_root (--audio-root)"
            )
        return found[0] if found else None

    def _as_stored(self, path: str) -> str:
        """Spell each name's accents as they are stored on the disk."""
        if path.isascii():
            return path
        folder, slash, name = path.rpartition("/")
        folder = self._as_stored(folder) + slash
        if not name.isascii():
            if folder not in self._listings:
                self._listings[folder] = _non_ascii_names(folder)
            stored = self._listings[folder]
            name = stored.get(name) or stored.get(composed(name), name)
        return folder + name

    def _recipes(self, path: str) -> Iterator[_Recipe]:
        for suffix in ("",) if is_audio(path) else ("", *AUDIO_SUFFIXES[:6]):
            # The longest tail wins, since speakers' folders often reuse file names.
            for dropped in range(path.count("/") + 1 if self._rerooted else 1):
                for folder in self._folders:
                    yield folder, dropped, suffix


def _follow(recipe: _Recipe, path: str) -> str:
    folder, dropped, suffix = recipe
    return folder + path.split("/", dropped)[-1].lstrip("/") + suffix


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and editors store them joined."""
    return unicodedata.normalize("NFC", name)


def _non_ascii_names(folder: str) -> dict[str, str]:
    """Map both spellings of each such name, the composed and the stored, to the stored one."""
    try:
        names = [name for name in os.listdir(folder) if not name.isascii()]  # noqa: PTH208
    except (OSError, ValueError):
        return {}
    return {composed(name): name for name in names} | {name: name for name in names}


def find_recordings(paths: Sequence[Path]) -> dict[Path, Path]:
    """Each file, given or in a folder, and its name below the folder that was given.

    A file that is given twice, by any route, comes once.
    """
    names: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            names.setdefault(path, Path(path.name))
            continue
        found = sorted(path.rglob("*"))
        files = [file for file in found if is_audio(file.name) and not file.name.startswith(".")]
        if not files:
            raise EartuneError(f"{path} holds no audio files. Give a folder that does, or files.")
        for file in files:
            names.setdefault(file, file.relative_to(path))
    first_route = {os.path.realpath(path): path for path in reversed(names)}
    return {
        path: name for path, name in names.items() if first_route[os.path.realpath(path)] is path
    }


def audio_files_in(folder: Path) -> list[Path]:
    return files_in(folder, AUDIO_SUFFIXES)


def files_in(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    return [folder / name for name in _names_in(folder) if name.lower().endswith(tuple(suffixes))]


def files_beside(folder: Path, suffixes: Sequence[str]) -> Callable[[Path], Path | None]:
    """A look-up from talk.wav to talk.txt or talk.wav.txt."""
    name_of: dict[str, str] = {}
    names = _names_in(folder)
    for suffix in reversed(suffixes):  # so that the first one wins
        name_of |= {composed(n[: -len(suffix)]): n for n in names if n.lower().endswith(suffix)}

    def find(audio: Path) -> Path | None:
        name = name_of.get(composed(audio.stem)) or name_of.get(composed(audio.name))
        return folder / name if name else None

    return find


def _names_in(folder: Path) -> list[str]:
    """List a folder without hidden files, such as the ._ copies that macOS leaves in archives."""
    try:
        return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise EartuneError(f"Cannot read {folder}: {error.strerror}.") from None
