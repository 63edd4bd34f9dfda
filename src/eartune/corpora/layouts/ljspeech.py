"""LJSpeech: `id|text|normalised text`, with no header and no quoting."""

from collections.abc import Iterator
from pathlib import Path

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.fields import clean_text, id_from_file
from eartune.corpora.records import UNKNOWN_DURATION, Problem, ReadOptions, Utterance
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError


def read(path: Path, options: ReadOptions) -> Iterator[Utterance | Problem]:
    """Takes the last text, which spells numbers as they were spoken, unless told a column."""
    chosen = str((options.columns or {}).get("text") or "")
    if chosen not in ("", "2", "3"):
        raise EartuneError(
            f"{path} has no header, so data.columns.text (--column text=) must be 2 or 3, "
            f"not {chosen!r}."
        )
    locator = AudioLocator(path.parent, options.audio_root)
    assumed: list[Problem] = []
    for number, line in read_lines(path, options.encoding, assumed.append):
        where = f"{path}:{number}"
        cells = [cell.strip() for cell in line.split("|")]
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        if not any(cells):
            continue
        if len(cells) not in (2, 3) or not cells[0]:
            yield Problem(where, "expected id|text, or id|text|normalised text", usable=False)
            continue
        audio = locator.locate(cells[0])
        text = cells[1] if chosen == "2" else cells[-1]
        yield Utterance(id_from_file(audio), audio, clean_text(text), UNKNOWN_DURATION, where=where)
    yield from assumed
