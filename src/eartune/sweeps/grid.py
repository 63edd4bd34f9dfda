"""Run a grid: plan it, train what is unfinished, and say which cell won."""

import logging
from collections.abc import Sequence

from eartune.runs.continuation import refuse_shorter_run
from eartune.sweeps.halving import Halving
from eartune.sweeps.plan import Planner, print_plan
from eartune.sweeps.preflight import refuse_changed_corpus, refuse_ddp_in_one_process
from eartune.sweeps.presets import Preset
from eartune.sweeps.sweep import Sweep

log = logging.getLogger(__name__)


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
        refuse_shorter_run(sweep.folder_of(cell), cell.config)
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
    sweep.train(halving.survivors(sweep, cells, first_rung) if halving else cells)
    steps_alone = sum(sweep.summary_of(cell).steps for cell in cells) - steps_before
    if sweep.steps_trained:
        unshared = f", where the same cells alone would take {steps_alone:,}"
        is_saving = steps_alone > sweep.steps_trained and not steps_before
        log.info(f"The sweep took {sweep.steps_trained:,} steps{unshared if is_saving else ''}.")
    return sweep.report(cells)
