"""The format number that run folders, adapters, checkpoints and exports carry."""

import json
from pathlib import Path
from typing import Any

from eartune.errors import EartuneError

FORMAT = 2


def check_format(stored: Any, path: Path) -> None:
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise EartuneError(
            f"{path} has no format number, so eartune did not write it. Use another folder."
        )
    if version > FORMAT:
        raise EartuneError(
            f"{path} has format {version}, but this eartune reads up to format {FORMAT}. "
            "Upgrade eartune."
        )


def read_stored_json(path: Path) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from error
    check_format(stored, path)
    return stored


def damaged(path: Path, error: Exception) -> EartuneError:
    cause = str(error).partition("\n")[0]
    return EartuneError(f"{path} is damaged ({cause}). Restore it from a copy.")
