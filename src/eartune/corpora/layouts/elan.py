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
from eartune.corpora.layouts.tiers import Annotation, Document, Tier, read_documents
from eartune.corpora.records import Entry, Problem, ReadOptions

MAX_TIER_DEPTH = 20


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """`path` is a folder, or one .eaf file."""
    return read_documents(path, options, ".eaf", _parse)


def _parse(file: Path, problems: list[Problem]) -> Document:
    try:
        root = ElementTree.parse(file).getroot()
        media = sorted(root.iter("MEDIA_DESCRIPTOR"), key=_is_not_audio)
        timeline = _Timeline(root, float(media[0].get("TIME_ORIGIN", 0)) if media else 0)
        tiers = [_tier(tier, timeline, file) for tier in root.iter("TIER")]
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise BadValueError(f"it can't be read as ELAN's XML ({error}); save it again") from None
    urls = [unquote(m.get(key, "")) for m in media for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")]
    # Last by the name alone, since the folder is often another computer's.
    return Document(tiers, [*filter(None, urls), *(url.rpartition("/")[2] for url in urls if url)])


def _is_not_audio(media: Element) -> bool:
    return not media.get("MIME_TYPE", "").startswith("audio")


class _Timeline:
    """Places annotations in the recording, of which the document's time 0 is at `origin_ms`."""

    def __init__(self, root: Element, origin_ms: float) -> None:
        self._seconds = {
            slot.get("TIME_SLOT_ID"): (int(value) + origin_ms) / 1000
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
    began, parts = None, list[str]()
    for number, element in enumerate(tier.iterfind("ANNOTATION/*"), 1):
        start, end = timeline.slots(element)
        text = element.findtext("ANNOTATION_VALUE", "")
        if start is not None:
            began, parts = start, []
        parts.append(text)
        continues = element.get("PREVIOUS_ANNOTATION")
        if continues and annotations and annotations[-1][:2] == (start, end):
            parts.insert(0, annotations.pop().text)
        if began is not None and end is not None:
            if "".join(parts).strip():
                where = f"{file}[{name}]:{number}"
                annotations.append(Annotation(began, end, " ".join(parts), where))
            began = None
    return Tier(name, annotations, tier.get("PARTICIPANT") or None)
