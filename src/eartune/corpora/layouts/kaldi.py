"""A Kaldi data folder: wav.scp and text, with segments, utt2spk, utt2dur and utt2lang if there."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.fields import BadValueError, clean_label, clean_text, clip_span, parse_seconds
from eartune.corpora.layouts.pipes import Recording, recording_from_command
from eartune.corpora.records import Problem, ReadOptions, Unavailable, Utterance
from eartune.corpora.text_files import keyed_lines
from eartune.errors import EartuneError


class _Entry(NamedTuple):
    line: int
    value: str


def read(folder: Path, options: ReadOptions) -> Iterator[Utterance | Problem]:
    for name in ("wav.scp", "text"):
        if not (folder / name).is_file():
            raise EartuneError(f"{folder} has no file named {name}, which a Kaldi folder needs.")
    text_path, scp_path, segments_path = folder / "text", folder / "wav.scp", folder / "segments"
    recordings = yield from _recordings(scp_path, options)
    segments = yield from _table(segments_path)
    speakers = yield from _table(folder / "utt2spk")
    durations = yield from _table(folder / "utt2dur")
    languages = yield from _table(folder / "utt2lang")

    listing_path = segments_path if segments else scp_path
    untranscribed = {key: entry[0] for key, entry in (segments or recordings).items()}
    for number, key, text in keyed_lines(text_path):
        is_repeat = untranscribed.pop(key, None) is None
        where = f"{text_path}:{number}"
        recording_id, start, end, duration = key, None, None, None
        try:
            if key in segments:
                where = f"{segments_path}:{segments[key].line}"
                recording_id, start, end = _parse_segment(segments[key].value)
            elif key in durations:
                duration = parse_seconds(durations[key].value, "duration in utt2dur")
            start, duration, is_segment = clip_span(start, duration, end)
        except BadValueError as error:
            yield Problem(where, str(error), usable=False)
            continue
        if segments and key not in segments:
            recording = Recording("", source=Unavailable(f"{key} is not in {listing_path}"))
        elif recording_id not in recordings:
            recording = Recording("", source=Unavailable(f"{recording_id} is not in {scp_path}"))
        else:
            scp_line, recording = recordings[recording_id]
            if not segments or isinstance(recording.source, Unavailable):
                where = f"{scp_path}:{scp_line}"
        yield Utterance(
            id=key,
            audio=recording.audio,
            text=clean_text(text),
            duration=duration,
            start=start,
            speaker=clean_label(speakers[key].value) if key in speakers else None,
            language=clean_label(languages[key].value) if key in languages else None,
            where=f"{text_path}:{number}" if is_repeat else where,
            is_segment=is_segment,
            channel=recording.channel,
            source=recording.source,
        )
    for key, line in untranscribed.items():
        yield Problem(f"{listing_path}:{line}", f"{key} has no transcript in {text_path}", False)


def _table(path: Path) -> Generator[Problem, None, dict[str, _Entry]]:
    table: dict[str, _Entry] = {}
    if path.is_file():
        for number, key, value in keyed_lines(path):
            first = table.setdefault(key, _Entry(number, value))
            if first.line != number:
                problem = f"duplicate id {key}; line {first.line} is used instead"
                yield Problem(f"{path}:{number}", problem, usable=first.value == value)
    return table


def _recordings(
    path: Path, options: ReadOptions
) -> Generator[Problem, None, dict[str, tuple[int, Recording]]]:
    locator = AudioLocator(path.parent, options.audio_root)
    recordings = {}
    for key, (line, value) in (yield from _table(path)).items():
        if value.endswith("|"):
            recording = recording_from_command(value[:-1].strip(), locator, options)
        elif value:
            recording = Recording(locator.locate(value.strip("\"'")))
        else:
            recording = Recording("", source=Unavailable("the audio path is missing"))
        recordings[key] = line, recording
    return recordings


def _parse_segment(value: str) -> tuple[str, float | None, float | None]:
    parts = value.split()
    if len(parts) != 3:
        raise BadValueError("a segment needs four fields: id, recording, start and end")
    recording_id, start, end = parts
    to_the_end = end in ("-1", "-1.0", "-1.00")
    return (
        recording_id,
        parse_seconds(start, "start"),
        None if to_the_end else parse_seconds(end, "end"),
    )
