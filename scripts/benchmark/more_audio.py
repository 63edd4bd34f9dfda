"""Write the corpora that show what `align`, `transcribe --corpus` and `--terms` are worth.

    python -m scripts.benchmark.more_audio CORPUS FOLDER

FOLDER/long        each training speaker's clips, joined, beside their transcript
FOLDER/quarter     the clips of every fourth training speaker
FOLDER/rest        links to the audio of the others
FOLDER/terms.txt   the words of six letters or more that the test split has, and training lacks
"""

import argparse
from collections import defaultdict
from pathlib import Path

from eartune.corpora.layouts.jsonl import manifest_row
from eartune.runs.atomic import write_lines, write_text
from scripts.benchmark.joined import write_joined
from scripts.splits import prepare_corpus

MIN_TERM_LETTERS = 6


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    folder = options.folder
    train, _, test = (split.utterances for split in prepare_corpus(options.corpus).splits)
    by_speaker = defaultdict(list)
    for clip in train:
        by_speaker[str(clip.speaker)].append(clip)
    for speaker, clips in by_speaker.items():
        write_joined(clips, folder / "long" / speaker / "joined.flac")

    labelled = sorted(by_speaker)[::4]
    write_lines(
        folder / "quarter" / "train.jsonl",
        (manifest_row(c) for c in train if c.speaker in labelled),
    )
    (folder / "rest").mkdir()
    for audio in (Path(clip.audio) for clip in train if clip.speaker not in labelled):
        (folder / "rest" / audio.name).symlink_to(audio)

    seen, said = (
        {word for clip in clips for word in clip.text.lower().split()} for clips in (train, test)
    )
    terms = sorted(word for word in said - seen if len(word) >= MIN_TERM_LETTERS)
    write_text(folder / "terms.txt", "".join(f"{term}\n" for term in terms))


if __name__ == "__main__":
    main()
