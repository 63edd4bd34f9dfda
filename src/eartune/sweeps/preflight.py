"""What is checked or fetched before any job starts."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eartune.config import device_count
from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError
from eartune.recognizers.model_files import fetch_language_weights, fetch_model
from eartune.runs import RunFolder
from eartune.runs.command_line import train_command, typed_arguments
from eartune.runs.roles import Role, settings_of
from eartune.runs.settings import Config
from eartune.sweeps.cells import Cell

if TYPE_CHECKING:
    from eartune.sweeps.plan import Planner

log = logging.getLogger(__name__)


def refuse_ddp_in_one_process(hydra_config: Any, config: Config) -> None:
    """Under the basic launcher, each new rank would start the whole sweep again."""
    if hydra_config.launcher["_target_"].endswith(".BasicLauncher") and device_count(config) > 1:
        command = train_command(
            [*typed_arguments(without="hydra/launcher"), "hydra/launcher=local"]
        )
        log.error(
            "A sweep over runs on several devices needs a process for each run. Use "
            f"hydra/launcher=slurm, or on this machine:\n  {command}"
        )
        raise SystemExit(USER_ERROR_EXIT_CODE)  # an exception would fail only this one job


def refuse_changed_corpus(sweep_path: Path, cells: Sequence[Cell], planner: "Planner") -> None:
    """New cells would train on other clips than the sweep's earlier ones, and not compare.

    A cell that has begun checks its own clips when it resumes.
    """

    def inputs(config: Config) -> str:
        return json.dumps(settings_of(config, Role.INPUT), sort_keys=True)

    # A class of the user's own may read the same files differently than the planner does.
    configs = {
        inputs(cell.config): cell.config
        for cell in cells
        if not RunFolder(sweep_path / cell.name).has_begun()
        and all(cell.config[key]["_target_"].startswith("eartune.") for key in ("model", "data"))
    }
    for file in sorted(sweep_path.glob("*/provenance.json")):
        run = RunFolder(file.parent)
        if not (config := configs.get(inputs(run.read_config() or {}))):
            continue
        then = (run.read_provenance() or {})["corpora"]
        now = planner.corpus_facts(config).fingerprints
        if changed := [split for split in now if now[split] != then[split]]:
            raise EartuneError(
                f"The corpus has changed since {run.path.name} began: its {' and '.join(changed)} "
                "clips differ, so the cells could not be compared. Restore it, or set "
                "hydra.sweep.dir to a new folder."
            )


def fetch_models(configs: Iterable[Config]) -> None:
    """Once, here: compute nodes are often offline, and parallel jobs would each download."""
    models = (config["model"] for config in configs)
    wanted = {(model["name"], model.get("revision"), model.get("target_lang")) for model in models}
    for name, revision, target_lang in wanted:
        try:
            files = fetch_model(name, revision)
            if target_lang:
                fetch_language_weights(files, target_lang)
        except EartuneError as error:
            log.warning(error)  # its cells fail and say so; the others go on
