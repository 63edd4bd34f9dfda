"""A folder of audio files, each with its transcript in a .txt or .lab of the same name."""

from collections.abc import Iterator
from pathlib import Path

from eartune.corpora.audio_paths import audio_files_in, files_beside
from eartune.corpora.fields import clean_text
from eartune.corpora.records import UNKNOWN_DURATION, Problem, ReadOptions, Utterance
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

SUFFIXES = (".lab", ".txt", ".normalized.txt")


def read(folder: Path, options: ReadOptions) -> Iterator[Utterance | Problem]:
    transcript_of = files_beside(folder, SUFFIXES)
    for audio in audio_files_in(folder):
        path = transcript_of(audio)
        if path is None:
            yield Problem(str(audio), "has no .txt or .lab transcript beside it", usable=False)
            continue
        assumed: list[Problem] = []
        try:
            lines = read_lines(path, options.encoding, assumed.append)
            text = clean_text(" ".join(line for _, line in lines))
        except EartuneError as error:
            yield Problem(str(audio), f"its transcript cannot be read: {error}", usable=False)
        else:
            absolute = str(audio.absolute())
            yield Utterance(audio.stem, absolute, text, UNKNOWN_DURATION, where=f"{path}:1")
            yield from assumed
