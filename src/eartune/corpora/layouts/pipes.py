"""Read the file behind a command that only converts it, without running the command."""

import functools
import shlex
from pathlib import PurePosixPath
from typing import NamedTuple

from eartune.audio.decoding import needs_sph2pipe
from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.fields import shorten
from eartune.corpora.records import Command, ReadOptions, Unavailable

_SHELL_SYNTAX = frozenset("|&;<>$`*?\n")
_STANDARD_OUTPUT = ("-", "pipe:", "pipe:1", "/dev/stdout")

# For each program: the options that change nothing we care about, and how many values each takes.
# Anything else might trim, mix or speed up the audio, and makes it a real command.
_HARMLESS_OPTIONS = {
    "cat": {},
    "flac": dict.fromkeys(("-c", "-d", "-s", "-f", "--stdout", "--decode", "--silent"), 0)
    | {"--totally-silent": 0},
    "sph2pipe": {"-p": 0, "-f": 1},
    "sox": dict.fromkeys(("-t", "-r", "-b", "-e", "-c", "--type", "--rate", "--bits"), 1)
    | dict.fromkeys(("--channels", "--encoding", "rate", "channels"), 1)
    | dict.fromkeys(("-q", "-R", "-G", "-D", "-V0", "-V1", "-V2"), 0),
    "ffmpeg": dict.fromkeys(("-f", "-ar", "-ac", "-ab", "-acodec", "-c:a", "-v", "-loglevel"), 1)
    | dict.fromkeys(("-i", "-y", "-vn", "-nostdin", "-hide_banner", "-nostats"), 0),
}
_CHANNEL_OPTIONS = {"sph2pipe": "-c", "sox": "remix"}


class Recording(NamedTuple):
    audio: str
    channel: int | None = None
    source: Command | Unavailable | None = None


def unavailable(reason: str) -> Recording:
    return Recording("", source=Unavailable(reason))


def recording_from_command(command: str, locator: AudioLocator, options: ReadOptions) -> Recording:
    if conversion := _conversion(command):
        path, channel = conversion
        audio = locator.locate(path)
        if not (options.allow_commands and needs_sph2pipe(audio)):
            return Recording(audio, channel)
    if options.allow_commands:
        return Recording(command, source=Command(locator.first_folder))
    reason = (
        f"the command {shorten(command)} does more than convert a file, and was not run; if you "
        "trust this corpus, set data.allow_commands=true (--allow-commands)"
    )
    return Recording(command, source=Unavailable(reason))


@functools.lru_cache(maxsize=64)  # asked again for each segment of a recording
def _conversion(command: str) -> tuple[str, int | None] | None:
    """Return the file and the channel that the command reads, if it does nothing but convert."""
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    program = PurePosixPath(words[0]).name if words else ""
    if program not in _HARMLESS_OPTIONS or _SHELL_SYNTAX.intersection(command):
        return None
    harmless = _HARMLESS_OPTIONS[program]
    files, channel = [], None
    arguments = iter(words[1:])
    for word in arguments:
        if word == _CHANNEL_OPTIONS.get(program):
            number = next(arguments, "")
            if not (number.isdecimal() and len(number) < 4):
                return None
            channel = int(number) - 1
        elif word in harmless:
            if harmless[word] and next(arguments, None) in (None, "raw"):
                return None
        elif program == "flac" and word.startswith("-") and set(word[1:]) <= set("cdsf"):
            continue
        elif word not in _STANDARD_OUTPUT:
            files.append(word)
    return (files[0], channel) if len(files) == 1 and not files[0].startswith("-") else None
