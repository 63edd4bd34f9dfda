"""Where a command writes, checked before it does any work.

There is one rule: no existing file is replaced without --overwrite, and never one that belongs to a
run, a corpus or the command's own input.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from eartune.corpora.detection import is_corpus_file
from eartune.corpora.layouts.jsonl import LEFT_OUT_FILE
from eartune.errors import EartuneError
from eartune.runs.folder import SWEEP_FILE, RunFolder

HEAD_BYTES = 4096
# What a run or a sweep keeps directly in its folder. A page that is saved there is not theirs.
_RUN_ENTRIES = {
    *("summary.json", "metrics.jsonl", "provenance.json", "problems.jsonl", "resume.ckpt"),
    *("training_clips.txt", "train.log", "adapters", "predictions", "rungs", "wandb"),
    *(SWEEP_FILE, "optuna.journal", "optuna.json", "optimization_results.yaml"),
}
_MODEL_MARKS = ("eartune.json", "adapter_config.json", "model.safetensors")
# What an earlier output of each kind may hold that a new one would otherwise be mixed up with.
MODEL_FILES = (
    *("*.safetensors", "*.safetensors.index.json", "model.bin", "ggml-model.bin"),
    *("*config.json", "tokenizer.json", "vocab*.json", "*_tokens*.json"),
    *("eartune.json", "training_clips.txt"),
)
UNUSED_FILE = "unused.jsonl"  # the clips that `eartune split` put in no split
CORPUS_FILES = ("train.jsonl", "val.jsonl", "test.jsonl", LEFT_OUT_FILE, UNUSED_FILE)

Written = TypeVar("Written")


def check_writable(name: str, folder: str | os.PathLike[str]) -> None:
    """Refuse a folder that can't be made or written to. `name` is the option that gave it."""
    absolute = Path(os.path.abspath(folder))  # noqa: PTH100 (resolve raises for a loop of links)
    nearest = next(path for path in (absolute, *absolute.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        cause = f"{nearest} is not a folder"
    elif not os.access(nearest, os.W_OK | os.X_OK):
        cause = f"{nearest} is read-only"
    elif any(
        len(os.fsencode(part)) > os.pathconf(nearest, "PC_NAME_MAX") for part in absolute.parts
    ):
        cause = "a name in it is too long"
    else:
        return
    raise EartuneError(f"{name} can't be written: {cause}. Give another place.")


def check_output_file(
    option: str, path: Path, overwrite: bool, inputs: Sequence[os.PathLike[str] | str] = ()
) -> None:
    """Apply the rule to one file. `inputs` are the corpora that the command reads."""
    check_writable(f"{option} {path}", path.parent)
    if path.is_dir():
        raise EartuneError(f"{option} {path} can't be written: it is a folder. Give a file.")
    if not os.path.lexists(path):
        return
    if owner := _owner_of(path, inputs):
        raise EartuneError(
            f"{option}: {path} belongs to {owner}, so it is never replaced. Give another place."
        )
    if not overwrite:
        raise EartuneError(f"{option}: {path} exists. Give another place, or --overwrite.")


def check_output_folder(
    folder: Path, overwrite: bool, inputs: Sequence[os.PathLike[str] | str] = ()
) -> None:
    """Apply the rule to a folder for a model or a corpus. An earlier output may be overwritten."""
    check_writable(str(folder), folder.parent if folder.is_file() else folder)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if folder.is_file():
        raise EartuneError(f"{folder} is a file. Give a new folder.")
    real, files = folder.resolve(), [path for path in folder.iterdir() if path.is_file()]
    is_earlier_output = any(map(_marks_an_output, files))
    if any(Path(each).expanduser().resolve().is_relative_to(real) for each in inputs):
        owner: str | None = "the command's own input"
    elif any(map(_belongs_to_a_run, folder.iterdir())):
        owner = "a run"
    else:
        owners = (_owner_of(path, ()) for path in ([] if is_earlier_output else files))
        owner = next(filter(None, owners), None)
    if owner:
        raise EartuneError(f"{folder} holds {owner}, so it is never replaced. Give a new folder.")
    if not overwrite:
        raise EartuneError(f"{folder} exists and is not empty. Give a new folder, or --overwrite.")


def check_corpus_output(
    folder: Path, overwrite: bool, corpus: os.PathLike[str] | str, *inputs: os.PathLike[str] | str
) -> None:
    """Apply the rule to a corpus that is made from another, of which it must not become a part."""
    check_output_folder(folder, overwrite, [corpus, *inputs])
    if folder.resolve().is_relative_to(Path(corpus).expanduser().resolve()):
        raise EartuneError(f"{folder} would become a part of {corpus}. Give a folder outside it.")


def write_output(
    option: str, path: str | os.PathLike[str], write: Callable[[Path], Written]
) -> Written:
    """Call `write`, and turn a full disk or the like into advice that names the option."""
    try:
        return write(Path(path))
    except OSError as error:
        raise EartuneError(
            f"{option} {path} can't be written ({error.strerror}). Give another place."
        ) from error


def _owner_of(path: Path, inputs: Sequence[os.PathLike[str] | str]) -> str | None:
    real, sources = path.resolve(), [Path(each).expanduser().resolve() for each in inputs]
    if _belongs_to_a_run(real):
        return "a run"
    if real in sources:
        return "the command's own input"
    if not real.is_file() or _is_a_report(real):
        return None
    if is_corpus_file(path) or any(map(real.is_relative_to, sources)):
        return "a corpus"
    is_of_a_model = any(real.with_name(mark).exists() for mark in _MODEL_MARKS)
    return "a model" if is_of_a_model and any(map(real.match, MODEL_FILES)) else None


def _belongs_to_a_run(path: Path) -> bool:
    real = path.resolve()
    return any(
        (entry.name in _RUN_ENTRIES or entry.name.startswith("."))
        and (
            entry.with_name(SWEEP_FILE).exists() or RunFolder(entry.parent).was_written_by_eartune()
        )
        for entry in (real, *real.parents[:-1])
    )


def _is_a_report(path: Path) -> bool:
    """Whether it is a page or a file of predictions, which may lie in a corpus's folder."""
    head = _head_of(path)
    return b"<html" in head.lower() or (head.startswith(b'{"id": ') and b', "reference": ' in head)


def _marks_an_output(path: Path) -> bool:
    is_labelled = path.name == "train.jsonl" and b'"model_labelled": true' in _head_of(path)
    return path.name in ("eartune.json", LEFT_OUT_FILE, UNUSED_FILE) or is_labelled


def _head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)
