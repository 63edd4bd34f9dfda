"""Lhotse cuts, as JSON or JSON Lines, gzipped or not. A supervision is a clip."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.fields import BadValueError, clean_label, clean_text, parse_seconds
from eartune.corpora.layouts.jsonl import json_objects
from eartune.corpora.layouts.pipes import Recording, recording_from_command
from eartune.corpora.records import UNKNOWN_DURATION, Problem, ReadOptions, Unavailable, Utterance


def read(path: Path, options: ReadOptions) -> Iterator[Utterance | Problem]:
    locator = AudioLocator(path.parent, options.audio_root)
    for item in json_objects(path, options.encoding):
        if isinstance(item, Problem):
            yield item
            continue
        where, cut = item
        try:
            yield from list(_clips(cut, where, locator, options))
        except BadValueError as error:
            yield Problem(where, str(error), usable=False)
        except KeyError as error:
            yield Problem(where, f"the cut has no field {error}", usable=False)
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            yield Problem(where, f"not a Lhotse cut ({error})", usable=False)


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
        start = round(float(cut["start"]) + float(supervision["start"]), 6)
        yield Utterance(
            id=str(cut["id"] if len(supervisions) == 1 else supervision["id"]),
            audio=recording.audio,
            text=clean_text(supervision.get("text")),
            duration=parse_seconds(supervision["duration"], "duration") or UNKNOWN_DURATION,
            start=parse_seconds(start, "start") or 0.0,
            speaker=clean_label(supervision.get("speaker")),
            language=clean_label(supervision.get("language")),
            where=where,
            is_segment=True,
            channel=recording.channel,
            source=recording.source,
        )


def _recording(
    recording: dict[str, Any], channel: int | list[int], locator: AudioLocator, options: ReadOptions
) -> Recording:
    changes = [step["name"] for step in recording.get("transforms") or ()]
    if changes := [name for name in changes if name != "Resample"]:
        return _unavailable(f"needs Lhotse's {changes[0]} transform")
    wanted = channel if isinstance(channel, list) else [channel]
    source = next((s for s in recording["sources"] if wanted[0] in s["channels"]), None)
    if source is None:
        raise BadValueError(f"no source of the recording has channel {wanted[0]}")
    if source["type"] == "file":
        found = Recording(locator.locate(source["source"]))
    elif source["type"] == "command":
        found = recording_from_command(source["source"].strip(), locator, options)
    else:
        return _unavailable(f"has a source of type {source['type']}")
    if len(wanted) == 1 and len(source["channels"]) > 1:
        return found._replace(channel=source["channels"].index(wanted[0]))
    return found


def _unavailable(why: str) -> Recording:
    reason = f"the recording {why}; write the cuts out as files with save_audios()"
    return Recording("", source=Unavailable(reason))
