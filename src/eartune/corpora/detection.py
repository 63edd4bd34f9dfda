"""Tell a layout from the content of a file or a folder."""

from collections.abc import Sequence
from pathlib import Path

from eartune.corpora.records import ReadOptions


def layout_of_file(path: Path, options: ReadOptions) -> str:
    return "jsonl"


def layouts_of_folder(
    folder: Path, files: Sequence[str], options: ReadOptions
) -> list[tuple[Path, str]]:
    if "wav.scp" in files:
        return [(folder, "kaldi")]
    return [(folder / name, "jsonl") for name in files if name.endswith(".jsonl")]
