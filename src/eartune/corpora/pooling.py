"""A corpus's clips as one pool, and the groups of them that must not be parted."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from eartune.corpora.records import Corpus, Utterance
from eartune.corpora.shared_audio import digest_of

Group = list[Utterance]
Link = Callable[[Utterance], Hashable]  # clips with one value belong together, unless it is None


def pooled(corpus: Corpus) -> list[Utterance]:
    """The usable clips of every split. An id that an earlier split has gains its split's name."""
    clips: dict[str, Utterance] = {}
    for split in corpus.splits:
        for clip in (each for each in split.utterances if each.id not in split.unusable):
            name = clip.id
            while name in clips:
                name = f"{split.name}/{name}"
            clips[name] = replace(clip, id=name, split=None)
    return list(clips.values())


def recording_of(clip: Utterance) -> Hashable:
    """The same for all parts of a recording, and for its copies."""
    return digest_of(clip) or (clip.audio, clip.source)


def linked_groups(clips: Sequence[Utterance], links: Sequence[Link], seed: int) -> list[Group]:
    """The clips that any chain of links joins, group by group in a drawn order."""
    leaders = list(range(len(clips)))

    def leader_of(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = index = leaders[leaders[index]]
        return index

    for link in links:
        first_with: dict[Hashable, int] = {}
        for index, clip in enumerate(clips):
            if (value := link(clip)) is not None:
                leaders[leader_of(index)] = leader_of(first_with.setdefault(value, index))
    groups = defaultdict(list)
    for index, clip in enumerate(clips):
        groups[leader_of(index)].append(clip)
    return sorted(groups.values(), key=lambda group: lot_of(min(c.id for c in group), seed))


def lot_of(name: str, seed: int) -> bytes:
    """A draw to sort by. Unlike a shuffle, it stays when the manifest is reordered or grows."""
    return hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()


def seconds_of(clips: Sequence[Utterance]) -> float:
    return sum(clip.duration for clip in clips)
