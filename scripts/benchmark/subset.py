"""Write a part of a corpus, spread evenly over each split, and print its folder.

python -m scripts.benchmark.subset CORPUS FOLDER TRAIN VAL TEST
"""

import argparse
import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

from eartune.corpora import Utterance, fingerprint
from eartune.errors import EartuneError
from scripts.splits import prepare_corpus

Clip = TypeVar("Clip")


def write_subset(corpus: Path, parent: Path, max_clips: Sequence[int] | None) -> Path:
    """The counts are for train, validation and test. The new folder is named after its clips."""
    splits = prepare_corpus(corpus).splits
    if len(splits) < 3:
        raise EartuneError(f"{corpus} needs a training split and a test split.")
    counts = max_clips or [len(split.utterances) for split in splits]
    chosen = {
        split.name: spread(split.utterances, count)
        for split, count in zip(splits, counts, strict=True)
    }
    folder = parent / f"clips-{fingerprint(chain(*chosen.values()))[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, clips in chosen.items():
        (folder / f"{name}.jsonl").write_text("".join(map(_manifest_line, clips)))
    return folder


def spread(clips: Sequence[Clip], count: int) -> list[Clip]:
    """The first clip of each of `count` equal parts."""
    count = min(count, len(clips))
    return [clips[place * len(clips) // count] for place in range(count)]


def _manifest_line(clip: Utterance) -> str:
    fields = {
        "id": clip.id,
        "audio_filepath": str(Path(clip.audio).resolve()),
        "duration": clip.duration,
        "text": clip.text,
        "speaker": clip.speaker,
        "language": clip.language,
    }
    return json.dumps(fields | ({"offset": clip.start} if clip.is_segment else {})) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("clips", type=int, nargs=3, help="for training, validation and test")
    options = parser.parse_args()
    print(write_subset(options.corpus, options.folder, options.clips))


if __name__ == "__main__":
    main()
