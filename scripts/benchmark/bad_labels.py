"""Plant wrong transcripts in a corpus's training split, and see how `check --listen` ranks them.

python -m scripts.benchmark.bad_labels MODEL CORPUS FOLDER
"""

import argparse
import random
from dataclasses import replace
from pathlib import Path

import eartune
from eartune.corpora.layouts.jsonl import manifest_row
from eartune.runs.atomic import write_lines
from scripts.splits import prepare_corpus

SWAPPED, CUT_SHORT, UNRELATED, TOP = 8, 6, 6, 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    train, val, *_ = prepare_corpus(options.corpus).splits
    generator = random.Random(options.seed)
    chosen = generator.sample(list(train.utterances), SWAPPED + CUT_SHORT + UNRELATED)
    planted = {}  # each clip's kind of fault, and its wrong text
    for index, clip in enumerate(chosen):
        words = clip.text.split()
        if index < SWAPPED:
            planted[clip.id] = "swapped", chosen[index ^ 1].text
        elif index < SWAPPED + CUT_SHORT:
            planted[clip.id] = "cut short", " ".join(words[: max(len(words) // 2, 1)])
        else:
            planted[clip.id] = "unrelated", generator.choice(val.utterances).text
    clips = (replace(c, text=planted[c.id][1]) if c.id in planted else c for c in train.utterances)
    write_lines(options.folder / "train.jsonl", map(manifest_row, clips))

    page = options.folder / "suspects.html"
    suspects = eartune.check(options.folder, listen=options.model, html=page).suspects or []
    ranks = {s.clip.id: rank for rank, s in enumerate(suspects, 1) if s.clip.id in planted}
    for kind in ("swapped", "cut short", "unrelated"):
        print(f"{kind}: ranks {[rank for key, rank in ranks.items() if planted[key][0] == kind]}")
    found, above = sum(rank <= TOP for rank in ranks.values()), sum(s.score > 0.5 for s in suspects)
    print(
        f"{found} of {len(planted)} are in the top {TOP}; {above} of {len(suspects)} are above 0.5."
    )


if __name__ == "__main__":
    main()
