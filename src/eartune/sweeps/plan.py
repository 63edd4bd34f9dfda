"""What each cell's settings come to, worked out before anything trains."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.table import Table

from eartune.batching.clip_set import ClipSet
from eartune.config import build, device_count
from eartune.corpora.model_limits import read_model_limits
from eartune.errors import EartuneError
from eartune.runs.roles import ADAPTIVE_SCHEDULE, EARLY_STOPPING
from eartune.runs.settings import Config
from eartune.sweeps.cells import Cell
from eartune.sweeps.groups import Group
from eartune.sweeps.sharing import (
    callback_nodes,
    trajectory_key,
    why_not_shared,
)
from eartune.terminal import make_console, printable
from eartune.training.validation_schedule import planned_epochs


@dataclass(frozen=True)
class InEffect:
    interval: int | None
    patience: int | None


class Planner:
    def __init__(self) -> None:
        self._batches: dict[str, int] = {}

    def in_effect(self, config: Config) -> InEffect:
        trainer = config["trainer"]
        interval = trainer.get("check_val_every_n_epoch", 1)
        stoppers = [build("callbacks", node) for node in callback_nodes(config, EARLY_STOPPING)]
        patience = stoppers[0].patience if stoppers else None
        for node in callback_nodes(config, ADAPTIVE_SCHEDULE):
            if interval is None or str(trainer.get("val_check_interval")) not in ("None", "1.0"):
                break
            schedule, batches = build("callbacks", node).schedule, self._batches_per_epoch(config)
            steps = math.ceil(batches / trainer["accumulate_grad_batches"])
            epochs = planned_epochs(trainer["max_epochs"], trainer["max_steps"], steps)
            if (spaced := schedule.interval(batches, epochs)) != interval:
                interval = spaced
                patience = patience and schedule.stopping_patience(patience, interval)
        return InEffect(interval, patience)

    def _batches_per_epoch(self, config: Config) -> int:
        """From the manifests and the tokenizer; the model itself isn't loaded."""
        model, ranks = config["model"], device_count(config)
        key = json.dumps([config["data"], model, ranks])
        if key not in self._batches:
            data = build("data", config["data"])
            corpora = data.read(read_model_limits(model["name"], model.get("revision")))
            sets = [ClipSet("", corpus.train.utterances, {}) for corpus in corpora if corpus.train]
            self._batches[key] = len(data.training_mix(sets, model["bucket_seconds"], 0, ranks))
        batches, limit = self._batches[key], config["trainer"].get("limit_train_batches")
        if limit is None:
            return batches
        return max(min(batches, limit) if isinstance(limit, int) else int(batches * limit), 1)


def print_plan(
    cells: Sequence[Cell], groups: Sequence[Group], queued: Mapping[str, str], *, share: bool
) -> None:
    """Show which training serves each cell. `queued` has the Slurm jobs of those under way."""
    planner = Planner()
    training_of = {cell.name: str(n) for n, group in enumerate(groups, 1) for cell in group.cells}
    training_of |= {name: f"Slurm job {job_id}" for name, job_id in queued.items()}
    first_alike: dict[str, str] = {}
    table = Table("cell", "interval", "patience", "training", "", box=None, header_style="dim")
    table.columns[0].overflow = "fold"
    for cell in cells:
        try:
            in_effect = planner.in_effect(cell.config)
        except EartuneError as error:
            in_effect, note = InEffect(None, None), f"will fail: {error}"
        else:
            twin = first_alike.setdefault(_outcome_key(cell, in_effect), cell.name)
            reason = why_not_shared(cell.config) if share else None
            note = f"alone: {reason}" if reason else ""
            note = f"duplicate of {twin}" if twin != cell.name else note
        figures = (str(value or "-") for value in (in_effect.interval, in_effect.patience))
        table.add_row(cell.name, *figures, training_of.get(cell.name, "done"), printable(note))
    console = make_console()
    console.print(table)
    trainings = "1 training" if len(groups) == 1 else f"{len(groups)} trainings"
    counts = {"done": len(cells) - len(training_of), "already with Slurm": len(queued)}
    asides = "".join(f", {count} of them {state}" for state, count in counts.items() if count)
    console.print(f"{len(cells)} cells{asides}: {trainings} will run.")


def _outcome_key(cell: Cell, in_effect: InEffect) -> str:
    """Equal for cells that must end alike."""
    if why_not_shared(cell.config):
        return cell.name
    stopping = [
        {**node, "patience": None} if index == 0 else node
        for index, node in enumerate(callback_nodes(cell.config, EARLY_STOPPING))
    ]
    return json.dumps([trajectory_key(cell.config), stopping, vars(in_effect)])
