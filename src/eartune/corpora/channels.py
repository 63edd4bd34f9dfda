"""A manifest's column of channels, which may count from 0 or 1, or mean something else."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from eartune.corpora.fields import BadValueError, header_of, shorten
from eartune.corpora.records import Problem, ReadingLog, Utterance

CHANNEL_OF_WORD = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1, "c": 2, "d": 3}
ALL_CHANNELS = {"", "average", "all", "both", "mix", "mixed", "mono", "stereo", "none", "nan"}
MAX_CHANNEL_NUMBER = 64
CLIPS_PROBED = 20

Item = Utterance | Problem


def with_channels(rows: Iterable[tuple[Item, object]], log: ReadingLog) -> Iterator[Item]:
    """Give each clip the channel that is written beside it, if the column does hold channels."""
    held: list[tuple[Item, str]] = []  # what a value means depends on all the others
    for item, written in rows:
        if held or written is not None:
            held.append((item, _plain(written)))
        else:
            yield item
    named = [(i, w) for i, w in held if isinstance(i, Utterance) and w not in ALL_CHANNELS]
    channel_of, doubt = _meanings(named, log) if named else ({}, None)
    if doubt:
        yield Problem(named[0][0].where, doubt, usable=True)
    for item, word in held:
        if isinstance(item, Utterance) and word in channel_of:
            item = replace(item, channel=channel_of[word])
        yield item


def _plain(written: object) -> str:
    if isinstance(written, list) and len(written) == 1:
        written = written[0]
    is_several = written is None or isinstance(written, list)
    return "" if is_several else str(written).strip().lower().removesuffix(".0")


def _meanings(
    named: Sequence[tuple[Utterance, str]], log: ReadingLog
) -> tuple[dict[str, int], str | None]:
    """Each value's channel, counted from 0; and what is doubtful about that, if anything is."""
    words = {word for _, word in named}
    numbers = {w: int(w) for w in words if w.isdecimal() and len(w) < 4}
    numbers = {word: number for word, number in numbers.items() if number <= MAX_CHANNEL_NUMBER}
    channels = _most_channels(clip for clip, _ in named[:: len(named) // CLIPS_PROBED + 1])
    if channels == 1:
        log.say("The recordings have one channel, so the channel column changes nothing.")
        return {}, None
    if strange := words - numbers.keys() - CHANNEL_OF_WORD.keys():
        return {}, (
            f"{shorten(min(strange))} is no channel such as 0, 1, A or left, so all channels are "
            "mixed; if that is right, set data.columns.channel=none (--column channel=none)"
        )
    lowest, highest = min(numbers.values(), default=0), max(numbers.values(), default=0)
    first = 1 if lowest > 0 and highest == channels else 0
    if numbers:
        log.say(f"Channels are counted from {first}.")
    doubt = None
    if lowest > 0 and not first:
        doubt = "channel 1 is taken for the second channel; to be sure, write A or B instead"
    return CHANNEL_OF_WORD | {word: number - first for word, number in numbers.items()}, doubt


def _most_channels(clips: Iterable[Utterance]) -> int:
    """0 if none of the recordings can be opened, which the checks of the audio will report."""
    most = 0
    for clip in clips:
        with suppress(BadValueError):
            most = max(most, header_of(clip.audio).channels)
    return most
