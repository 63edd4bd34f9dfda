"""A Kaldi data folder: wav.scp and text, with segments, utt2spk, utt2dur and utt2lang if there."""

from collections.abc import Iterator
from pathlib import Path

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.fields import BadValueError, clean_label, clean_text, clip_span, parse_seconds
from eartune.corpora.layouts.pipes import Recording, recording_from_command, unavailable
from eartune.corpora.records import Entry, Facts, Problem, ReadOptions, Unavailable, Utterance
from eartune.corpora.text_files import keyed_lines
from eartune.errors import EartuneError

_NO_LINE = 0


class _Table:
    """A file of `id value` lines, read only as far as the id that is asked for.

    Kaldi sorts all its files alike, so next to nothing is held. Any other order works too.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.name = str(path)
        self.exists = path.is_file()
        self._lines = keyed_lines(path, options.encoding, options.log) if self.exists else iter(())
        self._held: dict[str, tuple[int, str]] = {}
        self._repeats: list[tuple[int, str]] = []

    def get(self, key: str) -> tuple[int, str]:
        """The line number and the value."""
        while self.exists and key not in self._held and self._read_line():
            pass
        return self._held.get(key, (_NO_LINE, ""))

    def pop(self, key: str) -> tuple[int, str]:
        entry = self.get(key)
        self._held.pop(key, None)
        return entry

    def leftovers(self) -> Iterator[tuple[int, str]]:
        """The line number and the id of all that was never popped."""
        while self._read_line():
            pass
        yield from ((number, key) for key, (number, _) in self._held.items())

    def repeats(self, popped: set[str]) -> Iterator[tuple[int, str]]:
        yield from ((number, key) for number, key in self.leftovers() if key in popped)
        yield from self._repeats

    def _read_line(self) -> bool:
        line = next(self._lines, None)
        if line is not None:
            number, key, value = line
            if self._held.setdefault(key, (number, value))[0] != number:
                self._repeats.append((number, key))
        return line is not None


def read(folder: Path, options: ReadOptions) -> Iterator[Entry]:
    for name in ("wav.scp", "text"):
        if not (folder / name).is_file():
            raise EartuneError(f"{folder} has no file named {name}, which a Kaldi folder needs.")
    names = ("wav.scp", "segments", "utt2spk", "utt2dur", "utt2lang")
    tables = [_Table(folder / name, options) for name in names]
    scp, segments, speakers, durations, languages = tables
    present = [table.name for table in tables if table.exists]
    options.log.files.update(present)
    options.log.say(f"Files: text, {', '.join(Path(name).name for name in present)}.")
    facts_of = _facts_of_speakers(folder, options)
    listing = segments if segments.exists else scp
    locator = AudioLocator(folder, options)
    text_path = folder / "text"
    transcribed: set[str] = set()
    for text_line, key, text in keyed_lines(text_path, options.encoding, options.log):
        if key in transcribed:
            yield Problem(f"{text_path}:{text_line}", _repeated(key), usable=False)
            continue
        transcribed.add(key)
        line, value = listing.pop(key)
        where = f"{listing.name}:{line}" if line else f"{text_path}:{text_line}"
        try:
            if line and listing is segments:
                recording_id, start, end = _parse_segment(value)
                start, duration, is_segment = clip_span(start, None, end)
                recording = _recording(recording_id, scp, *scp.get(recording_id), locator, options)
                if isinstance(recording.source, Unavailable) and recording.audio:
                    where = f"{scp.name}:{scp.get(recording_id)[0]}"  # of the refused command
            else:
                seconds = parse_seconds(durations.pop(key)[1], "duration in utt2dur")
                start, duration, is_segment = clip_span(None, seconds, None)
                recording = _recording(key, listing, line, value, locator, options)
        except BadValueError as error:
            yield Problem(where, str(error), usable=False)
            continue
        yield Utterance(
            id=key,
            audio=recording.audio,
            text=clean_text(text),
            duration=duration,
            start=start,
            speaker=(speaker := clean_label(speakers.pop(key)[1])),
            language=clean_label(languages.pop(key)[1]),
            where=where,
            is_segment=is_segment,
            channel=recording.channel,
            source=recording.source,
            columns=facts_of.get(speaker, ()),
        )
    for line, key in listing.leftovers():
        if key not in transcribed:
            problem = f"{key} has no transcript in {text_path}"
            yield Problem(f"{listing.name}:{line}", problem, usable=False)
    for table in (scp, segments):
        for line, key in table.repeats(transcribed if table is listing else set()):
            yield Problem(f"{table.name}:{line}", _repeated(key), usable=False)


def _facts_of_speakers(folder: Path, options: ReadOptions) -> dict[str | None, Facts]:
    """Read spk2gender, spk2age and the like."""
    facts: dict[str | None, Facts] = {}
    for path in sorted(folder.glob("spk2*")):
        options.log.files.add(str(path))
        if path.name != "spk2utt" and path.is_file() and not path.suffix:
            for _, speaker, value in keyed_lines(path, options.encoding):
                facts[speaker] = (*facts.get(speaker, ()), (path.name.removeprefix("spk2"), value))
    return facts


def _repeated(key: str) -> str:
    return f"duplicate id {key}; only its first line is used"


def _recording(
    key: str, table: _Table, line: int, value: str, locator: AudioLocator, options: ReadOptions
) -> Recording:
    if line == _NO_LINE:
        return unavailable(f"{key} is not in {table.name}")
    if not value:
        return unavailable("the audio path is missing")
    if value.endswith("|"):
        return recording_from_command(value[:-1].strip(), locator, options)
    return Recording(locator.locate(value.strip("\"'")))


def _parse_segment(value: str) -> tuple[str, float | None, float | None]:
    parts = value.split()
    if len(parts) != 3:
        raise BadValueError("a segment needs four fields: id, recording, start and end")
    recording_id, start, end = parts
    if end in ("-1", "-1.0", "-1.00"):  # to the end of the recording
        return recording_id, parse_seconds(start, "start"), None
    return recording_id, parse_seconds(start, "start"), parse_seconds(end, "end")
