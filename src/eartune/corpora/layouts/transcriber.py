"""Transcriber's .trs files beside their recordings. What lies between two time marks is a clip."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from eartune.corpora.fields import BadValueError, parse_seconds
from eartune.corpora.layouts.tiers import Annotation, Document, Media, Tier, read_documents
from eartune.corpora.records import Entry, ReadOptions


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """`path` is a folder, or one .trs file."""
    return read_documents(path, options, ".trs", _parse)


def _parse(file: Path, options: ReadOptions) -> Document:
    try:
        root = ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise BadValueError(f"it can't be read as Transcriber's XML ({error})") from None
    name_of = {each.get("id"): each.get("name") for each in root.iter("Speaker")}
    said: dict[str, list[Annotation]] = defaultdict(list)
    for number, turn in enumerate(root.iter("Turn"), 1):
        speakers = turn.get("speaker", "").split()
        for start, end, texts in _stretches(turn):
            spoken = {who: text for who, text in texts.items() if text.strip()}
            if len(spoken) > 1:
                options.log.left_out["segments in which several speak at once"] += 1
            for who, text in spoken.items() if len(spoken) == 1 else ():
                key = speakers[min(who, len(speakers) - 1)] if speakers else "speech"
                where = f"{file}[turn {number} at {start:g} s]"
                said[name_of.get(key) or key].append(Annotation(start, end, text, where))
    tiers = [Tier(name, annotations, is_speech=True) for name, annotations in said.items()]
    audio = root.get("audio_filename")
    return Document(tiers, [Media([audio])] if audio else [])


def _stretches(turn: Element) -> Iterator[tuple[float, float, dict[int, str]]]:
    """Yield each start and end, and the words by each speaker's place in the turn's list."""
    start, who = _number(turn, "startTime"), 0
    texts = defaultdict(str, {0: turn.text or ""})
    for element in turn:
        if element.tag == "Sync":
            yield start, (start := _number(element, "time")), texts
            texts = defaultdict(str)
        elif element.tag == "Who":
            who = max(int(_number(element, "nb")) - 1, 0)
        texts[who] += element.tail or ""
    yield start, _number(turn, "endTime"), texts


def _number(element: Element, attribute: str) -> float:
    if (number := parse_seconds(element.get(attribute), attribute)) is None:
        raise BadValueError(f"a {element.tag} has no {attribute}")
    return number
