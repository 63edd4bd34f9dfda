"""Lines of an id and a transcript, where the id names the audio: MLS, AISHELL, LibriSpeech."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from eartune.corpora.audio_paths import AudioLocator, audio_files_in, composed, is_audio
from eartune.corpora.fields import BadValueError, clean_label, clean_text, id_from_file
from eartune.corpora.layouts import ljspeech
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.corpora.split_names import split_of
from eartune.corpora.text_files import keyed_lines, peek_lines, read_lines

LIBRISPEECH_SUFFIX = ".trans.txt"
LINES_TRIED = 20
MAX_SPEAKER_FOLDERS_UP = 2  # MLS has speaker/book/clip

_NAME_OF_TRANSCRIPTS = re.compile(r"trans(?!l)|text|sentence|prompt|label|content|metadata", re.I)


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """One file for any number of recordings, which may lie anywhere in the corpus's folder."""
    lines = peek_lines(path, options.encoding)
    if 2 * sum(line.strip().count("\t") > 1 for line in lines) > len(lines):
        yield from ljspeech.read(path, options, "\t")
        return
    options.log.say("Each line is the name of a recording, and its transcript.")
    locator = AudioLocator(path, options)
    for number, line in read_lines(path, options.encoding, options.log):
        key, text = _key_and_text(line)
        try:
            if key:
                audio = locator.locate(key)
                name = id_from_file(audio) if is_audio(audio) else key
                speaker = next(
                    (n for n in _folder_names(audio.rpartition("/")[0]) if n in name), None
                )
                yield Utterance(
                    name, audio, clean_text(text), speaker=speaker, where=f"{path}:{number}"
                )
        except BadValueError as error:
            yield Problem(f"{path}:{number}", str(error), usable=False)


def holds_clips(path: Path, options: ReadOptions) -> bool:
    """Tell it from a list of speakers or of times, whose lines begin with the same ids."""
    rows = [_key_and_text(line) for line in peek_lines(path, options.encoding)[:LINES_TRIED]]
    texts = [text for _, text in rows if text]
    are_sentences = any(len(t.split()) > 1 or not t.isascii() for t in texts)
    end_in_numbers = all(re.search(r"(?:^|\s)[\d.]+$", text) for text in texts)
    is_named = is_named_like_transcripts(path) or split_of(PurePath(path.name))
    if not (texts and (is_named or (are_sentences and not end_in_numbers))):
        return False
    locator = AudioLocator(path, options)
    with suppress(BadValueError):
        return any(map(_is_recording, (locator.locate(key) for key, _ in rows if len(key) < 250)))
    return True  # it names several


def is_named_like_transcripts(path: Path) -> bool:
    return _NAME_OF_TRANSCRIPTS.search(path.name) is not None


def read_librispeech(folder: Path, options: ReadOptions) -> Iterator[Entry]:
    """A chapter: `reader-chapter.trans.txt` beside its audio files."""
    untranscribed = {composed(file.stem): file for file in audio_files_in(folder)}
    audio_of = dict(untranscribed)
    for path in sorted(folder.glob(f"[!.]*{LIBRISPEECH_SUFFIX}")):
        for number, key, text in keyed_lines(path, options.encoding, options.log):
            untranscribed.pop(composed(key), None)
            yield Utterance(
                id=key,
                audio=str(audio_of.get(composed(key), folder / f"{key}.flac").absolute()),
                text=clean_text(text),
                speaker=clean_label(key.partition("-")[0]),
                where=f"{path}:{number}",
            )
    for file in untranscribed.values():
        yield Problem(str(file), f"has no line in a {LIBRISPEECH_SUFFIX} file", usable=False)


def _key_and_text(line: str) -> tuple[str, str]:
    """A name may hold spaces, if a tab follows it."""
    key, tab, text = line.strip().partition("\t")
    if not tab or (" " in key.strip() and not is_audio(key.strip())):
        key, text, *_ = *line.split(maxsplit=1), "", ""
    return key.strip(), text.strip()


def _is_recording(path: str) -> bool:
    return is_audio(path) and Path(path).is_file()


@functools.lru_cache(maxsize=256)
def _folder_names(folder: str) -> list[str]:
    """Return the names above a clip that may be its speaker's, the outermost first."""
    names = folder.split("/")[-MAX_SPEAKER_FOLDERS_UP:]
    return [name for name in names if re.search(r"\d", name) and not split_of(PurePath(name))]
