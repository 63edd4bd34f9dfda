"""A grid of cells: its preset's values, its plan, its training, and which cell won."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import yaml

from eartune.config.overrides import override_key
from eartune.errors import damaged
from eartune.runs.continuation import refuse_shorter_run
from eartune.runs.folder import SWEEP_FILE
from eartune.runs.settings import FOLD, MAX_HOURS
from eartune.sweeps.cells import missing_callback
from eartune.sweeps.halving import Halving
from eartune.sweeps.plan import (
    Planner,
    print_plan,
    refuse_changed_corpus,
    refuse_ddp_in_one_process,
)
from eartune.sweeps.sweep import Sweep

log = logging.getLogger(__name__)


DECAY = "callbacks.adaptive_schedule.decay"


@dataclass(frozen=True)
class Preset:
    """`hydra.sweeper.params`, and the values to sweep that depend on the corpus.

    Args:
        params: Each key's values.
        intervals: Epochs between validations, to sweep the decay for.
        shares: Of the training audio, to sweep `data.max_hours` for.
    """

    params: Mapping[str, object]
    intervals: Sequence[int] = ()
    shares: Sequence[float] = ()

    def overrides(self, sweep: Sweep, planner: Planner, arguments: Sequence[str]) -> list[str]:
        """What goes before the user's own `arguments`, which replace any that they repeat."""
        preset = self._as_begun(sweep)
        overrides = [
            f"{key}={values}"
            for key, values in preset.params.items()
            # One value for a callback only keeps it out of the sweep's way.
            if "," in str(values) or not missing_callback(sweep.config, key)
        ]
        given = set(map(override_key, arguments))
        if FOLD not in given:
            first = sweep.cell_maker.first_config([*overrides, *arguments])
            if first["data"].get("folds") and first["data"].get("fold") is None:
                overrides.append(f"{FOLD}={','.join(map(str, range(planner.fold_count(first))))}")
        if preset.shares and MAX_HOURS not in given:
            first = sweep.cell_maker.first_config([*overrides, *arguments])
            hours = planner.corpus_facts(first).hours
            parts = (f"{share * hours:.3g}" if share < 1 else "null" for share in preset.shares)
            overrides.append(f"{MAX_HOURS}={','.join(parts)}")
        if preset.intervals and DECAY not in given:
            first = sweep.cell_maker.first_config([*overrides, f"{DECAY}=0", *arguments])
            batches = planner.batches_per_epoch(first)
            longest = first["callbacks"]["adaptive_schedule"]["max_interval"]
            decays = (
                min(math.log(interval / longest), 0) / batches for interval in preset.intervals
            )
            overrides.append(f"{DECAY}={','.join(f'{decay:.2g}' for decay in decays)}")
        return overrides

    def _as_begun(self, sweep: Sweep) -> "Preset":
        """A sweep goes on with the grid that it began with, unless the user has given another."""
        file, hydra = sweep.path / SWEEP_FILE, sweep.config.hydra
        if not file.exists():
            return self
        typed = [*hydra.overrides.hydra, *hydra.overrides.task]
        users_keys = [*map(override_key, typed), *sweep.composer.keys_of_users_files(typed)]
        if any(re.match(r"hydra\.sweeper\.(params|intervals|shares)", key) for key in users_keys):
            return self
        try:
            stored = yaml.safe_load(file.read_bytes())["hydra"]
            begun = Preset(
                dict(stored["sweeper"].get("params") or {}),
                list(map(int, stored["sweeper"].get("intervals") or ())),
                list(map(float, stored["sweeper"].get("shares") or ())),
            )
            is_same_preset = stored["runtime"]["choices"]["sweep"] == hydra.runtime.choices["sweep"]
        except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise damaged(file, error) from error
        # A folder may be a stranger's, so it gives numbers, and never a path or a class.
        is_numeric = all(re.fullmatch(r"[-\d.,e ]+", str(each)) for each in begun.params.values())
        if begun == self or not (is_same_preset and is_numeric):
            return self
        log.info(
            "The preset has changed, and this sweep keeps the grid that it began with. To sweep "
            "other values, give them on the command line."
        )
        hydra.sweeper.params = None  # or the two would be merged
        hydra.sweeper.params, hydra.sweeper.intervals = begun.params, begun.intervals  # to store
        hydra.sweeper.shares = begun.shares
        return begun


def run_grid(
    sweep: Sweep,
    preset: Preset,
    arguments: Sequence[str],
    halving: Halving | None,
    *,
    dry_run: bool,
) -> bool:
    """Returns whether every cell finished or was pruned."""
    planner = Planner(sweep.path)
    cells = sweep.cell_maker.expand_grid([*preset.overrides(sweep, planner, arguments), *arguments])
    for cell in cells:
        refuse_ddp_in_one_process(sweep.config.hydra, cell.config)
        refuse_shorter_run(cell.folder, cell.config)
    unfinished = [cell for cell in cells if not sweep.is_finished(cell)]
    if unfinished:
        refuse_changed_corpus(sweep.path, cells, planner)
    if halving:
        unfinished = [cell for cell in unfinished if sweep.summary_of(cell).status != "pruned"]
    print_plan(planner, cells, *sweep.next_wave(unfinished), share=sweep.share)
    if halving:
        first_rung = halving.plan(cells, planner)
    if dry_run:
        return True

    steps_before = sum(sweep.summary_of(cell).steps for cell in cells)
    with sweep.under_way():
        if halving:
            halving.train(sweep, cells, first_rung)
        else:
            sweep.train(cells)
        steps_alone = sum(sweep.summary_of(cell).steps for cell in cells) - steps_before
        if sweep.steps_trained:
            is_saving = steps_alone > sweep.steps_trained and not steps_before
            alone = f", where the same cells alone would take {steps_alone:,}" if is_saving else ""
            log.info(f"The sweep took {sweep.steps_trained:,} steps{alone}.")
        return sweep.report(cells)
