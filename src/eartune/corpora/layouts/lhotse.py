"""Lhotse's cuts, or its supervisions beside their recordings. A supervision is a clip."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.fields import BadValueError, clean_label, clean_text, parse_seconds
from eartune.corpora.layouts.jsonl import json_objects
from eartune.corpora.layouts.nesting import repeated_key
from eartune.corpora.layouts.pipes import Recording, recording_from_command, unavailable
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.errors import EartuneError

MAX_RECORDINGS = 500_000  # they are held in memory while their supervisions are read
SAVE_THEM = "write the cuts out as files with save_audios()"


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    locator = AudioLocator(path, options)
    recordings: dict[str, Any] | None = None
    for item in json_objects(path, options):
        if isinstance(item, Problem):
            yield item
            continue
        where, cut = item
        try:
            if problem := repeated_key(cut):
                raise BadValueError(problem)
            if "recording_id" in cut and "supervisions" not in cut:
                if recordings is None:
                    recordings = _recordings_beside(path, options)
                cut = _cut_of(cut, recordings)
            yield from list(_clips(cut, where, locator, options))
        except BadValueError as error:
            yield Problem(where, str(error), usable=False)
        except KeyError as error:
            yield Problem(where, f"the cut has no field {error}", usable=False)
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            yield Problem(where, f"not a Lhotse cut ({error})", usable=False)


def _recordings_beside(supervisions: Path, options: ReadOptions) -> dict[str, Any]:
    """Read recordings by id, from the file that is named alike, or else from all that are there."""
    alike = supervisions.with_name(supervisions.name.replace("supervision", "recording"))
    files = [f for f in sorted(supervisions.parent.glob("*recording*.json*")) if f.name[0] != "."]
    files = [alike] if alike in files else [file for file in files if file != supervisions]
    if not files:
        raise EartuneError(
            f"{supervisions} holds Lhotse supervisions, but their recordings are not beside it. "
            "Put them in its folder, in a file with `recordings` in its name."
        )
    recordings = {}
    for file in files:
        options.log.say(f"The supervisions' recordings are from {file.name}.")
        for item in json_objects(file, options):
            if isinstance(item, Problem):
                raise EartuneError(f"{item.where}: {item.problem}. Write the file again.")
            recordings[str(item[1].get("id"))] = item[1]
            if len(recordings) > MAX_RECORDINGS:
                raise EartuneError(
                    f"{file} is over the limit of {MAX_RECORDINGS:,} recordings. Make cuts of "
                    "them with `lhotse cut simple`."
                )
    return recordings


def _cut_of(supervision: dict[str, Any], recordings: dict[str, Any]) -> dict[str, Any]:
    if (recording := recordings.get(key := str(supervision["recording_id"]))) is None:
        raise BadValueError(f"its recording, {key}, is not among the recordings beside it")
    name = supervision["id"]
    return {"id": name, "start": 0, "recording": recording, "supervisions": [supervision]}


def _clips(
    cut: dict[str, Any], where: str, locator: AudioLocator, options: ReadOptions
) -> Iterator[Utterance]:
    if "tracks" in cut:
        raise BadValueError("a mixed cut has no single file; write it out with save_audios()")
    supervisions = cut["supervisions"]
    if not supervisions:
        raise BadValueError("the cut has no supervision, so no transcript")
    for supervision in supervisions:
        channel = supervision.get("channel", cut.get("channel", 0))
        recording = _recording(cut["recording"], channel, locator, options)
        # A supervision that began before its cut has a negative start.
        start = parse_seconds(round(float(cut["start"]) + float(supervision["start"]), 6), "start")
        if start is None:
            raise BadValueError("the start of the cut or of its supervision is not a number")
        if not (seconds := parse_seconds(supervision["duration"], "duration")):
            raise BadValueError(f"the supervision at {start:g} s has no duration, or one of 0")
        facts = {"gender": supervision.get("gender"), **(supervision.get("custom") or {})}
        yield Utterance(
            id=str(cut["id"] if len(supervisions) == 1 else supervision["id"]),
            audio=recording.audio,
            text=clean_text(supervision.get("text")),
            duration=seconds,
            start=start,
            speaker=clean_label(supervision.get("speaker")),
            language=clean_label(supervision.get("language")),
            where=where,
            is_segment=True,
            channel=recording.channel,
            source=recording.source,
            columns=tuple((key, str(v)) for key, v in facts.items() if isinstance(v, str | int)),
        )


def _recording(
    recording: dict[str, Any], channel: int | list[int], locator: AudioLocator, options: ReadOptions
) -> Recording:
    changes = [step["name"] for step in recording.get("transforms") or ()]
    if changes := [name for name in changes if name != "Resample"]:
        return unavailable(f"the recording needs Lhotse's {changes[0]} transform; {SAVE_THEM}")
    wanted = channel if isinstance(channel, list) else [channel]
    source = next((s for s in recording["sources"] if wanted[0] in s["channels"]), None)
    if source is None:
        raise BadValueError(f"no source of the recording has channel {wanted[0]}")
    if source["type"] == "file":
        found = Recording(locator.locate(source["source"]))
    elif source["type"] == "command":
        found = recording_from_command(source["source"].strip(), locator, options)
    else:
        return unavailable(f"the recording has a source of type {source['type']}; {SAVE_THEM}")
    if len(wanted) == 1 and len(source["channels"]) > 1:
        return found._replace(channel=source["channels"].index(wanted[0]))
    return found
