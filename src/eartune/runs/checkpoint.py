"""`resume.ckpt` on disk."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from eartune.errors import EartuneError
from eartune.runs.atomic import replacing_file
from eartune.runs.migration import FORMAT, check_format, migrate_checkpoint


def write_checkpoint(path: Path, checkpoint: Mapping[str, Any]) -> None:
    with replacing_file(path) as draft, draft.open("wb") as file:
        try:
            torch.save({**checkpoint, "format": FORMAT}, file)
        except RuntimeError as error:
            # On a full disk torch hides the cause behind its failure to close the archive.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Reads tensors and plain values only: nothing in the file is executed."""
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():  # torch.load doesn't look at the checksums
                raise ValueError(f"wrong checksum for {member}")
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damage surfaces as nearly any kind of error
        cause = str(error).partition("\n")[0][:120]
        raise EartuneError(
            f"{path} is damaged ({cause}). Restore it from a copy, or train into a new folder; "
            "the adapters beside it are unaffected."
        ) from error
    check_format(checkpoint, path)
    return migrate_checkpoint(checkpoint)
