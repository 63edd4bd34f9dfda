"""Where an Optuna search keeps its study, which no other search may share."""

import secrets
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from eartune.errors import EartuneError
from eartune.runs import FORMAT
from eartune.runs.atomic import write_json
from eartune.runs.migration import read_stored_json
from eartune.runs.past import begun_cells

JOURNAL_FILE = "optuna.journal"  # unlike SQLite, a journal is safe on a network file system
OWNER_FILE = "optuna.json"  # says which study in a database is this folder's
OWNER_ATTRIBUTE = "eartune_search"


def open_study(
    folder: Path, database: str | None, name: str | None, **options: Any
) -> optuna.Study:
    """The folder's study, new or begun. The caller holds the folder's lock."""
    if not database:
        storage = _journal(folder / JOURNAL_FILE)
        return optuna.create_study(
            storage=storage, study_name=name or "eartune", load_if_exists=True, **options
        )
    has_begun = any(begun_cells(folder))
    if not (folder / OWNER_FILE).exists():
        token = secrets.token_hex(4)
        # A search begun by an earlier release has a study that is named after its folder.
        own_name = folder.name if has_begun else f"{folder.name}-{token}"
        write_json(folder / OWNER_FILE, {"format": FORMAT, "id": token, "study_name": own_name})
    owner = read_stored_json(folder / OWNER_FILE)
    study = optuna.create_study(
        storage=database, study_name=name or owner["study_name"], load_if_exists=True, **options
    )
    unclaimed = owner["id"] if has_begun or not study.trials else None
    if study.user_attrs.get(OWNER_ATTRIBUTE, unclaimed) != owner["id"]:
        raise EartuneError(
            f"The study {study.study_name} belongs to a search in another folder than {folder}. "
            "Give another hydra.sweeper.study_name, or that folder as hydra.sweep.dir."
        )
    study.set_user_attr(OWNER_ATTRIBUTE, owner["id"])
    return study


def _journal(path: Path) -> JournalStorage:
    """Without what a kill may have left: a torn last line, and Optuna's own lock."""
    with path.open("a+b") as file:
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)
    Path(f"{path}.lock").unlink(missing_ok=True)
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
