"""A LibriSpeech chapter: `reader-chapter.trans.txt` beside its audio files."""

from collections.abc import Iterator
from pathlib import Path

from eartune.corpora.audio_paths import audio_files_in, composed
from eartune.corpora.fields import clean_label, clean_text
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.corpora.text_files import keyed_lines

SUFFIX = ".trans.txt"


def read(folder: Path, options: ReadOptions) -> Iterator[Entry]:
    untranscribed = {composed(file.stem): file for file in audio_files_in(folder)}
    audio_of = dict(untranscribed)
    assumed: list[Problem] = []
    for path in sorted(folder.glob(f"[!.]*{SUFFIX}")):
        options.log.files.add(str(path))
        for number, key, text in keyed_lines(path, options.encoding, assumed.append):
            untranscribed.pop(composed(key), None)
            yield Utterance(
                id=key,
                audio=str(audio_of.get(composed(key), folder / f"{key}.flac").absolute()),
                text=clean_text(text),
                speaker=clean_label(key.partition("-")[0]),
                where=f"{path}:{number}",
            )
    yield from assumed
    for file in untranscribed.values():
        yield Problem(str(file), f"has no line in a {SUFFIX} file", usable=False)
