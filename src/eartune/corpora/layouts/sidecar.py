"""A folder of audio files, each with its transcript in a .txt or .lab of the same name."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from eartune.corpora.audio_paths import audio_files_in, files_beside
from eartune.corpora.fields import BadValueError, clean_text, times_or_markup
from eartune.corpora.layouts.tiers import clips_of_tiers
from eartune.corpora.layouts.timed_text import first_timed_line, parse_timed_text
from eartune.corpora.records import Entry, Misreading, Problem, ReadOptions, Utterance
from eartune.corpora.split_names import split_of
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

SUFFIXES = (".lab", ".txt", ".normalized.txt")
PARTLY_TIMED = (
    "the line holds times or markup, but not every line has times that fit the audio, so all is "
    "read as words"
)


def read(folder: Path, options: ReadOptions) -> Iterator[Entry]:
    transcript_of = files_beside(folder, SUFFIXES)
    for audio in audio_files_in(folder):
        path = transcript_of(audio)
        if path is None:
            yield Problem(str(audio), "has no .txt or .lab transcript beside it", usable=False)
            continue
        options.log.files.add(str(path))
        assumed: list[Problem] = []
        try:
            lines = list(read_lines(path, options.encoding, assumed.append))
        except EartuneError as error:
            yield Problem(str(audio), f"its transcript cannot be read: {error}", usable=False)
            continue
        try:
            yield from _clips(lines, path, audio.absolute(), options)
        except BadValueError as error:
            yield Problem(str(path), str(error), usable=False)
        yield from assumed


def _clips(
    lines: list[tuple[int, str]], path: Path, audio: Path, options: ReadOptions
) -> Iterator[Entry]:
    timed = parse_timed_text(lines, path, str(audio))
    if timed is None:
        text = clean_text(" ".join(line for _, line in lines))
        yield Utterance(audio.stem, str(audio), text, where=f"{path}:1")
        if (number := first_timed_line(lines)) and not times_or_markup(text):
            yield Misreading(f"{path}:{number}", PARTLY_TIMED, about="markup")
        return
    options.log.say(f"Lines that begin with times, in {timed.unit}, are read as segments.")
    # TIMIT's way, in which a speaker's folder lies inside that of a dialect region.
    names_speaker = timed.unit == "samples" and not split_of(PurePath(audio.parent.name))
    for item in clips_of_tiers(timed.tiers, path, str(audio), options):
        if names_speaker and isinstance(item, Utterance):
            item = replace(item, speaker=audio.parent.name)
        yield item
