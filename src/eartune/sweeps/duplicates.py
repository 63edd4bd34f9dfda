"""Storing once the weights that several cells of a sweep have ended with."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from eartune.runs import RunFolder
from eartune.runs.atomic import replacing_file


def link_duplicates(runs: Sequence[RunFolder]) -> None:
    """Make equal adapters and checkpoints hard links to one file.

    Each folder stays whole by itself, since a run replaces such a file and never writes into it.
    """
    kept: dict[int, list[Path]] = defaultdict(list)  # by size
    for run in runs:
        for file in [*sorted(run.adapters_path.glob("*/*.safetensors")), run.checkpoint_path]:
            with suppress(OSError):  # not every file system has links
                alike = kept[file.stat().st_size]
                twin = next((each for each in alike if filecmp.cmp(each, file, False)), None)
                if twin is None:
                    alike.append(file)
                elif not twin.samefile(file):
                    with replacing_file(file) as draft:
                        os.link(twin, draft)
