"""Turn the audio paths written in a manifest into paths on this machine."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from eartune.errors import EartuneError

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".webm", ".m4a", ".mp4", ".aac", ".oga"),
    *(".aif", ".aiff", ".amr", ".au", ".caf", ".mka", ".mkv", ".mov", ".wma", ".3gp"),
)
AUDIO_FOLDERS = ("clips", "wavs", "wav", "audio", "audios", "sph")
MAX_FOLDERS_UP = 4
# After this many, paths go where the last one was found: a huge manifest is read without the disk.
MAX_SEARCHES = 20_000
MAX_FAILED_SEARCHES = 500

_ROOT_VARIABLE = re.compile(r"^(\$\w+|\$?\{\w+\})/")  # SpeechBrain's $data_root/
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")

_Recipe = tuple[str, int, str]  # a folder to put in front, leading parts to drop, a suffix to add


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


class AudioLocator:
    def __init__(self, manifest_folder: Path, audio_root: str | None) -> None:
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
        """The file if it can be found, else the likeliest place, for the message."""
        path = written.replace("\\", "/").removeprefix("./").removeprefix("file://")
        if path[:1] in "${":
            path = _ROOT_VARIABLE.sub("", path)
        elif path.startswith("~/"):
            path = f"{Path.home()}{path[1:]}"
        if not self._rerooted and _ABSOLUTE.match(path):
            return self._as_stored(path)
        if self._searches < MAX_SEARCHES and self._failures < MAX_FAILED_SEARCHES:
            self._searches += 1
            for recipe in self._recipes(path):
                if os.path.isfile(found := self._as_stored(_follow(recipe, path))):  # noqa: PTH113
                    self._last_found = recipe
                    return found
            self._failures += 1
        return self._as_stored(_follow(self._last_found, path))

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
    """Each file, given or in a folder, and its name below the folder that was given."""
    names = {}
    for path in paths:
        if not path.is_dir():
            names[path] = Path(path.name)
            continue
        found = sorted(path.rglob("*"))
        files = [file for file in found if is_audio(file.name) and not file.name.startswith(".")]
        if not files:
            raise EartuneError(f"{path} holds no audio files. Give a folder that does, or files.")
        names.update((file, file.relative_to(path)) for file in files)
    return names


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
