"""What a model writes in place of what was said: by word, by character, and clip by clip."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import jiwer

from eartune.scoring import Normalizer, ScoredClip
from eartune.scoring.writing import close_up_unspaced

CONFUSIONS_SHOWN = 15
EXAMPLES_SHOWN = 5


@dataclass(frozen=True)
class Edit:
    kind: str  # equal, substitute, delete or insert
    said: str
    heard: str


@dataclass(frozen=True)
class Confusions:
    """Those of the last of some systems. Each edit has its count in every system."""

    words: list[tuple[Edit, list[int]]]
    characters: list[tuple[Edit, list[int]]]
    examples: list[tuple[ScoredClip, list[Edit]]]  # the clips with most errors, short of a loop

    def to_json(self) -> dict[str, Any]:
        return {
            "words": [asdict(edit) | {"counts": counts} for edit, counts in self.words],
            "characters": [asdict(edit) | {"counts": counts} for edit, counts in self.characters],
            "examples": [
                {"id": clip.id, "alignment": list(map(asdict, edits))}
                for clip, edits in self.examples
            ],
        }


def find_confusions(systems: Sequence[Sequence[ScoredClip]], normalizer: Normalizer) -> Confusions:
    """Clips on which decoding looped are left out, since one would outweigh all the rest."""
    steady = [[clip for clip in clips if not clip.runaway] for clips in systems]

    def commonest(by_character: bool) -> list[tuple[Edit, list[int]]]:
        counts = [
            Counter(
                e for c in clips for e in align(c, normalizer, by_character) if e.kind != "equal"
            )
            for clips in steady
        ]
        return [
            (e, [own[e] for own in counts]) for e, _ in counts[-1].most_common(CONFUSIONS_SHOWN)
        ]

    examples = [
        (clip, align(clip, normalizer)) for clip in worst_first(steady[-1])[:EXAMPLES_SHOWN]
    ]
    return Confusions(commonest(by_character=False), commonest(by_character=True), examples)


def worst_first(clips: Sequence[ScoredClip]) -> list[ScoredClip]:
    return sorted((c for c in clips if c.word_errors), key=lambda c: (-c.word_errors, c.words))


def align(clip: ScoredClip, normalizer: Normalizer, by_character: bool = False) -> list[Edit]:
    reference, hypothesis = clip.normalized(normalizer)
    output: Any = (
        jiwer.process_characters(close_up_unspaced(reference), close_up_unspaced(hypothesis))
        if by_character
        else jiwer.process_words(reference, hypothesis)
    )
    edits = []
    for chunk in output.alignments[0]:
        said = output.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
        heard = output.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]
        pairs = zip(said or [""] * len(heard), heard or [""] * len(said), strict=True)
        edits += [Edit(chunk.type, *pair) for pair in pairs]
    return edits
