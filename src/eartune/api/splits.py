"""Writing a corpus again, in three splits."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from eartune.console import ShowProgress
from eartune.corpora import Corpus, Problem, ReadOptions, check_corpus
from eartune.corpora.layouts.jsonl import manifest_row
from eartune.corpora.new_splits import divide
from eartune.corpora.preparation import PathLike
from eartune.corpora.split_figures import figures_by_split
from eartune.errors import EartuneError
from eartune.runs.atomic import replacing_folder, write_lines
from eartune.runs.outputs import CORPUS_FILES, UNUSED_FILE, check_corpus_output, write_output

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class SplitCorpus:
    path: Path
    corpus: Corpus
    left_out: Sequence[Problem]  # the clips that are in no split, each with the reason

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "splits": {name: f._asdict() for name, f in figures_by_split(self.corpus).items()},
            "left_out": len(self.left_out),
            "notes": list(self.corpus.notes),
        }


def split(
    corpus: PathLike,
    out: PathLike,
    *,
    by: str | None = None,
    val: float = HELD_OUT_SHARE,
    test: float = HELD_OUT_SHARE,
    overwrite: bool = False,
    progress: ShowProgress = lambda *_: None,
    **reading: Any,
) -> SplitCorpus:
    """Divide a corpus into three splits that share no speaker, recording or sentence.

    Args:
        corpus: A folder, or one manifest. Any splits of its own are joined first.
        out: A new folder for the corpus, which refers to the recordings and copies no audio.
        by: `speaker`, `recording` or a column. By default `speaker`, if any clip names one.
        val: The validation split's share of the audio.
        test: The test split's.
        overwrite: Whether `out` may be a folder with files in it, such as an earlier result.
        progress: Is told what is being done, how much of it, and of how much.
        reading: How to read the corpus: the fields of `eartune.corpora.ReadOptions`.
    """
    if not (val > 0 and test > 0 and val + test < 1):
        raise EartuneError(
            f"--val {val} and --test {test} must be fractions above 0 that leave some to train on."
        )
    check_corpus_output(Path(out), overwrite, corpus)
    read = check_corpus(os.fspath(corpus), ReadOptions(**reading), None, progress)
    divided = divide(read, by, {"test": test, "val": val})
    splits = (*read.splits, *divided.splits)
    left_out = [problem for each in splits for problem in each.problems if not problem.usable]
    if left_out:
        note = f"{Path(out) / UNUSED_FILE} says why {len(left_out):,} clips are in no split."
        divided = replace(divided, notes=[*divided.notes, note])

    def write(folder: Path) -> None:
        with replacing_folder(folder, CORPUS_FILES) as draft:
            for each in divided.splits:
                write_lines(draft / f"{each.name}.jsonl", map(manifest_row, each.utterances))
            write_lines(draft / UNUSED_FILE, map(asdict, left_out))

    write_output("The corpus", out, write)
    return SplitCorpus(Path(out), divided, left_out)
