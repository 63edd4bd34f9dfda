"""Audio files, each with its transcript in a file of the same name: .txt, .lab or .json."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from eartune.corpora.audio_paths import (
    AUDIO_SUFFIXES,
    AudioLocator,
    audio_files_in,
    files_beside,
    files_in,
)
from eartune.corpora.columns import match_columns
from eartune.corpora.fields import BadValueError, clean_text
from eartune.corpora.layouts import jsonl
from eartune.corpora.layouts.nesting import ObjectReader
from eartune.corpora.layouts.tiers import MAX_FILE_BYTES, clips_of_tiers
from eartune.corpora.layouts.timed_text import first_timed_line, parse_timed_text
from eartune.corpora.marks import AS_WORDS
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.corpora.split_names import split_of
from eartune.corpora.text_files import peek_lines, read_lines
from eartune.errors import EartuneError

SUFFIXES = (".lab", ".txt", ".normalized.txt")
PARTLY_TIMED = "the line holds times or markup, but not every line has times that fit the audio"


def read(folder: Path, options: ReadOptions) -> Iterator[Entry]:
    """A folder with no audio holds the transcripts of recordings that lie in another."""
    transcript_of = files_beside(folder, SUFFIXES)
    pairs = [(audio, transcript_of(audio)) for audio in audio_files_in(folder)]
    for audio, path in pairs:
        if path is None:
            yield Problem(str(audio), "has no .txt or .lab transcript beside it", usable=False)
        else:
            yield from _read_transcript(path, audio.absolute(), options)
    if not pairs:
        locator = AudioLocator(folder, options)
        for path in files_in(folder, SUFFIXES):
            try:
                yield from _read_transcript(path, Path(locator.locate(path.stem)), options)
            except BadValueError as error:
                yield Problem(str(path), str(error), usable=False)


def read_json(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """What Whisper and its kin write. `path` is a folder, or one such file."""
    folder = path if path.is_dir() else path.parent
    if path == folder:
        json_of = files_beside(folder, [".json"])
        pairs = [(audio, json_of(audio)) for audio in audio_files_in(folder)]
    elif recording := recording_beside(path):
        pairs = [(recording, path)]
    else:
        raise EartuneError(f"{path} has no recording of the same name beside it.")
    reader = ObjectReader(options, AudioLocator(folder, options).locate)
    for audio, file in pairs:
        if file is None:
            yield Problem(str(audio), "has no .json of the same name", usable=False)
        elif file.is_file() and file.stat().st_size > MAX_FILE_BYTES:
            problem = f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB; split it"
            yield Problem(str(file), problem, usable=False)
        else:
            try:
                yield from jsonl.read_objects(file, options, reader, audio.absolute())
            except EartuneError as error:
                yield Problem(str(audio), f"its transcript cannot be read: {error}", usable=False)


def holds_a_transcript(json_file: Path, options: ReadOptions) -> bool:
    """Most JSON beside a recording only describes it."""
    keys = jsonl.keys_among(peek_lines(json_file, options.encoding))
    return "text" in match_columns(keys, options)


def recording_beside(file: Path) -> Path | None:
    recording_of = files_beside(file.parent, AUDIO_SUFFIXES)
    return recording_of(file) or recording_of(file.with_suffix(""))  # as of talk.en.vtt


def _read_transcript(path: Path, audio: Path, options: ReadOptions) -> Iterator[Entry]:
    options.log.files.add(str(path))
    try:
        lines = list(read_lines(path, options.encoding, options.log))
    except EartuneError as error:
        yield Problem(str(audio), f"its transcript cannot be read: {error}", usable=False)
        return
    try:
        yield from _clips(lines, path, audio, options)
    except BadValueError as error:
        yield Problem(str(path), str(error), usable=False)


def _clips(
    lines: list[tuple[int, str]], path: Path, audio: Path, options: ReadOptions
) -> Iterator[Entry]:
    timed = parse_timed_text(lines, path, str(audio))
    if timed is None:
        if (number := first_timed_line(lines)) and not options.literal_text:
            yield Problem(f"{path}:{number}", f"{PARTLY_TIMED}; {AS_WORDS}", usable=False)
        else:
            text = clean_text(" ".join(line for _, line in lines))
            yield Utterance(audio.stem, str(audio), text, where=f"{path}:1")
        return
    options.log.say(f"Lines that begin with times, in {timed.unit}, are read as segments.")
    # TIMIT's way, in which a speaker's folder lies inside that of a dialect region.
    names_speaker = timed.unit == "samples" and not split_of(PurePath(audio.parent.name))
    for item in clips_of_tiers(timed.tiers, path, str(audio), options):
        if names_speaker and isinstance(item, Utterance):
            item = replace(item, speaker=audio.parent.name)
        yield item
