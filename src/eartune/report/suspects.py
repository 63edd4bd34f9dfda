"""Clips whose transcripts may be wrong, as lines of text and as a page to listen on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eartune.console import printable
from eartune.corpora import Utterance
from eartune.corpora.clips import audio_source
from eartune.report.confusions import align
from eartune.report.mistakes import audio_url
from eartune.report.templates import render
from eartune.scoring import make_normalizer, score_clip

SUSPECTS_IN_TERMINAL = 10
SUSPECTS_ON_PAGE = 100


@dataclass(frozen=True)
class Suspect:
    split: str
    clip: Utterance
    heard: str
    score: float  # from 0 to 1: the higher, the worse its transcript fits

    def to_json(self) -> dict[str, Any]:
        found = {
            "id": self.clip.id,
            "score": self.score,
            "text": self.clip.text,
            "heard": self.heard,
        }
        return found | {"split": self.split, "where": self.clip.where}


def describe_suspects(suspects: Sequence[Suspect]) -> str:
    lines = ["The transcripts that fit their audio worst. Those above 0.5 are worth hearing:"]
    for suspect in suspects[:SUSPECTS_IN_TERMINAL]:
        lines += [
            f"  {suspect.score:.2f}  {suspect.clip.id} in {suspect.split}",
            f"        typed  {suspect.clip.text[:200]}",
            f"        heard  {suspect.heard[:200]}",
        ]
    return "\n".join(map(printable, lines))


def render_suspects(suspects: Sequence[Suspect], corpus_name: str) -> str:
    normalizer, cards = make_normalizer(), []
    for suspect in suspects[:SUSPECTS_ON_PAGE]:
        clip = suspect.clip
        edits = align(score_clip(clip.id, None, clip.text, suspect.heard, normalizer), normalizer)
        url = audio_url(audio_source(clip), clip.start, clip.duration, clip.channel)
        cards.append((suspect, edits, url))
    return render("suspects.html.jinja", title=corpus_name, cards=cards, total=len(suspects))
