"""ELAN's .eaf files beside their recordings. An annotation with text is a clip.

The XML is read directly: pympi refuses a file that names no schema, and can't place an annotation
whose parent tier has a parent of its own.
"""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from eartune.corpora.fields import BadValueError
from eartune.corpora.layouts.tiers import Annotation, Document, Media, Tier, read_documents
from eartune.corpora.records import Entry, ReadOptions

MAX_TIER_DEPTH = 20


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """`path` is a folder, or one .eaf file."""
    return read_documents(path, options, ".eaf", _parse)


def _parse(file: Path, options: ReadOptions) -> Document:
    try:
        root = ElementTree.parse(file).getroot()
        timeline = _Timeline(root)
        tiers = [_tier(tier, timeline, file) for tier in root.iter("TIER")]
        return Document(tiers, [_media(each) for each in root.iter("MEDIA_DESCRIPTOR")])
    except (ElementTree.ParseError, OSError, ValueError, LookupError, OverflowError) as error:
        raise BadValueError(f"it can't be read as ELAN's XML ({error}); save it again") from None


def _media(descriptor: Element) -> Media:
    keys = ("RELATIVE_MEDIA_URL", "MEDIA_URL")
    urls = [unquote(url) for url in map(descriptor.get, keys) if url]
    # Last by the name alone, since the folder is often another computer's.
    places = [*urls, *(url.rpartition("/")[2] for url in urls)]
    is_video = descriptor.get("MIME_TYPE", "").startswith("video")
    return Media(places, int(descriptor.get("TIME_ORIGIN", 0)) / 1000, is_video)


class _Timeline:
    """Places annotations in the document's time."""

    def __init__(self, root: Element) -> None:
        self._seconds = {
            slot.get("TIME_SLOT_ID"): int(value) / 1000
            for slot in root.iter("TIME_SLOT")
            if (value := slot.get("TIME_VALUE"))
        }
        self._by_id = {each.get("ANNOTATION_ID"): each for each in root.iterfind("TIER/*/*")}

    def slots(self, annotation: Element) -> tuple[float | None, float | None]:
        """Its start and end, or those of the annotation that it refers to. None where unaligned."""
        for _ in range(MAX_TIER_DEPTH):
            if parent := annotation.get("ANNOTATION_REF"):
                annotation = self._by_id[parent]
        start, end = (self._seconds.get(annotation.get(f"TIME_SLOT_REF{n}")) for n in (1, 2))
        return start, end


def _tier(tier: Element, timeline: _Timeline, file: Path) -> Tier:
    """The parts of a subdivided annotation have no times of their own, so they are joined."""
    name = tier.get("TIER_ID", "")
    annotations: list[Annotation] = []
    untimed: list[str] = []
    began, last_slot, parts = None, None, list[str]()
    where = ""
    for number, element in enumerate(tier.iterfind("ANNOTATION/*"), 1):
        start, end = timeline.slots(element)
        text = element.findtext("ANNOTATION_VALUE", "")
        if start is not None or element.get("TIME_SLOT_REF1", "") != last_slot:
            untimed += [where] if "".join(parts).strip() else []
            began, parts = start, []
        last_slot, where = element.get("TIME_SLOT_REF2"), f"{file}[{name}]:{number}"
        parts.append(text)
        continues = element.get("PREVIOUS_ANNOTATION")
        if continues and annotations and annotations[-1][:2] == (start, end):
            parts.insert(0, annotations.pop().text)
        if began is not None and end is not None:
            if "".join(parts).strip():
                annotations.append(Annotation(began, end, " ".join(parts), where))
            began, parts = None, []
    untimed += [where] if "".join(parts).strip() else []
    return Tier(name, annotations, tier.get("PARTICIPANT") or None, untimed, tier.get("PARENT_REF"))
