"""Tar shards, read in place.

WeNet's and WebDataset's hold each clip's transcript beside it. NeMo's have a manifest.
"""

import json
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, cast

from eartune.audio.decoding import AudioBytes, AudioError
from eartune.corpora.audio_paths import AudioLocator, files_in, is_audio
from eartune.corpora.fields import BadValueError
from eartune.corpora.layouts import jsonl
from eartune.corpora.layouts.nesting import ObjectReader, Row, json_object
from eartune.corpora.layouts.rows import with_channels
from eartune.corpora.records import Entry, Problem, ReadOptions, TarMember, Unavailable, Utterance
from eartune.corpora.text_files import encoding_of, peek_lines, read_lines
from eartune.errors import EartuneError

SUFFIX = ".tar"
TEXT_SUFFIXES = (".txt", ".lab", ".json")
MAX_SHARD_BYTES = 32 << 30
MAX_AUDIO_BYTES = 1 << 30  # of a member, which is read whole
MAX_TEXT_BYTES = 1 << 20
MEMBERS_PEEKED = 2_000

_NEMO_SEGMENT = re.compile(r"-sub\d+(?=\.\w+$)")


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """`path` is a shard, WeNet's list of shards, or NeMo's manifest beside its shards."""
    lines = [] if SUFFIX in path.suffixes else peek_lines(path, options.encoding)
    if jsonl.keys_among(lines):
        yield from _read_manifest(path, options)
        return
    shards = _listed_shards(path, options) if lines else [path]
    for shard in shards:
        options.log.files.add(str(shard))
        yield from with_channels(_clips_and_channels(shard, options), options)


def holds_clips(path: Path, options: ReadOptions) -> bool:
    with suppress(EartuneError), _opened(path) as archive:
        recordings, texts = set[str](), set[str]()
        for member in islice(_files_in(archive), MEMBERS_PEEKED):
            key = member.name.rpartition(".")[0]
            if is_audio(member.name) or member.name.lower().endswith(TEXT_SUFFIXES):
                (recordings if is_audio(member.name) else texts).add(key)
            if key in recordings and key in texts:
                return True
    return False


def lists_shards(path: Path, lines: list[str]) -> bool:
    """Tell whether a text file, of which these are the first lines, is one that `read` takes."""
    if keys := jsonl.keys_among(lines):
        is_tarred = "shard_id" in keys or path.name.startswith("tarred")
        return is_tarred and bool(files_in(path.parent, [SUFFIX]))
    return bool(lines) and lines[0].strip().endswith(SUFFIX)


def member_audio(path: str, member: TarMember) -> AudioBytes:
    name = f"{path} (byte {member.offset_bytes:,})"
    if member.size_bytes > MAX_AUDIO_BYTES:
        raise AudioError(name, f"it is over the limit of {MAX_AUDIO_BYTES >> 20:,} MiB; unpack it")
    try:
        with Path(path).open("rb") as file:
            file.seek(member.offset_bytes)
            return AudioBytes(name, file.read(member.size_bytes))
    except OSError as error:
        raise AudioError(name, f"cannot be read ({error.strerror})") from None


def _listed_shards(path: Path, options: ReadOptions) -> Iterator[Path]:
    """The list is often another machine's, so a shard is looked for by its name too."""
    locator, folders = AudioLocator(path, options), [path.parent, *path.parent.glob("*/")]
    for _, line in read_lines(path, options.encoding, options.log):
        if written := line.strip():
            name = written.rpartition("/")[2]
            places = [locator.locate(written), *(f"{folder}/{name}" for folder in folders)]
            yield Path(next(filter(os.path.isfile, places), places[0]))


def _clips_and_channels(shard: Path, options: ReadOptions) -> Iterator[tuple[Entry, object]]:
    recordings: dict[str, tuple[str, TarMember]] = {}
    rows: dict[str, Row | str] = {}  # or what is wrong with it
    with _opened(shard) as archive:
        for member in _files_in(archive):
            key = member.name.rpartition(".")[0]
            if is_audio(member.name):
                recordings[key] = member.name, TarMember(member.offset_data, member.size)
            elif member.name.lower().endswith(TEXT_SUFFIXES):
                try:
                    if isinstance(row := rows.setdefault(key, {}), dict):
                        row |= _row_in(archive, member, options)
                except BadValueError as error:
                    rows[key] = str(error)
    audio, reader = str(shard.absolute()), ObjectReader(options, str)
    for key, (name, source) in recordings.items():
        where, row = f"{shard}[{name}]", rows.pop(key, "has no .txt or .json in the shard")
        if isinstance(row, str):
            yield Problem(where, row, usable=False), None
            continue
        for item, channel in reader.read(row, where, {"audio": ("audio", name)}):
            if isinstance(item, Utterance):
                item = replace(item, audio=audio, source=source)
            yield item, channel
    for key in rows:
        yield Problem(f"{shard}[{key}]", "has no audio in the shard", usable=False), None


def _row_in(archive: tarfile.TarFile, member: tarfile.TarInfo, options: ReadOptions) -> Row:
    if member.size > MAX_TEXT_BYTES:
        raise BadValueError(f"its transcript is over the limit of {MAX_TEXT_BYTES >> 20} MiB")
    content = cast(IO[bytes], archive.extractfile(member)).read()
    options.log.encodings.add(encoding := encoding_of(content, options.encoding))
    try:
        text = content.decode(encoding).lstrip("\ufeff")
        if not member.name.lower().endswith(".json"):
            return {"text": text}
        return {**json.loads(text, object_pairs_hook=json_object)}
    except (ValueError, TypeError, RecursionError) as error:
        raise BadValueError(f"{member.name} can't be read ({error})") from None


def _read_manifest(path: Path, options: ReadOptions) -> Iterator[Entry]:
    shards = files_in(path.parent, [SUFFIX])
    options.log.files.update(map(str, shards))
    options.log.say("The audio is read from the tar files beside the manifest.")
    members: dict[str, tuple[str, TarMember]] = {}
    for shard in shards:
        audio = str(shard.absolute())
        with _opened(shard) as archive:
            for member in _files_in(archive):
                members[member.name] = audio, TarMember(member.offset_data, member.size)
    for item in jsonl.read_objects(path, options, ObjectReader(options, str)):
        if isinstance(item, Utterance):
            # NeMo flattens the paths, and numbers the further segments of one recording.
            name = item.audio if item.audio in members else item.audio.replace("/", "_")
            if found := members.get(name) or members.get(_NEMO_SEGMENT.sub("", name)):
                item = replace(item, audio=found[0], source=found[1])
            else:
                reason = f"{item.audio} is in none of the tar files beside the manifest"
                item = replace(item, source=Unavailable(reason))
        yield item


def _files_in(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for member in iter(archive.next, None):
        is_hidden = member.name.rpartition("/")[2].startswith(".")
        if member.isfile() and not member.issparse() and not is_hidden:
            member.name = member.name.removeprefix("./")
            yield member


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        if path.stat().st_size > MAX_SHARD_BYTES:
            raise EartuneError(
                f"{path} is over the limit of {MAX_SHARD_BYTES >> 30} GiB. Unpack it, or write "
                "smaller shards."
            )
        with tarfile.open(path, "r:") as archive:
            yield archive
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise EartuneError(
            f"{path} is not a whole, uncompressed tar file ({error}). If it is compressed, unpack "
            "it; otherwise copy it again."
        ) from None
    except OSError as error:
        raise EartuneError(f"Cannot read {path}: {error.strerror}.") from None
