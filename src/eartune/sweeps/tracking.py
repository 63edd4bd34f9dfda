"""What a sweep itself tells the loggers: which cells it pruned, and its ranking."""

import logging
from pathlib import Path

from eartune.config import RunRequest, build_partial
from eartune.report.comparison import Comparison
from eartune.report.table import tabulate
from eartune.runs import RunFolder, Summary
from eartune.runs.privacy import without_local_paths
from eartune.runs.settings import Config
from eartune.sweeps.cells import digest

log = logging.getLogger(__name__)


def log_pruned(folder: RunFolder, config: Config, summary: Summary) -> None:
    """No job is left to tell them, and a shared cell's loggers have heard nothing of it yet."""
    from eartune.fit.build import build_loggers
    from eartune.fit.reporting import Tracking

    run_id = (folder.read_provenance() or {})["id"]
    tracking = Tracking(folder, build_loggers(RunRequest(folder, config, []), run_id), config)
    try:
        tracking.start(summary)
        tracking.finish(summary)
    except Exception as error:  # the result is in the folder whatever a logger does
        log.warning(f"A logger failed to record the result: {error}")


def log_ranking(sweep_path: Path, config: Config, comparison: Comparison) -> None:
    """Make one W&B run for the whole sweep, in its cells' group."""
    from eartune.training.tracking import WandbRunLogger

    verdict, table = comparison.verdict, tabulate(comparison)
    if not verdict or len(comparison.runs) < 2:
        return
    # The same each time that the sweep is run, while its first cell stays.
    first = min(comparison.runs, key=lambda run: run.name)
    run_id = f"sweep{digest([first.provenance.get('id', str(sweep_path))])}"
    for name, node in (config.get("logger") or {}).items():
        if not node or (make := build_partial(f"logger.{name}", node)).func is not WandbRunLogger:
            continue
        logger = make(
            save_dir=str(sweep_path),
            id=run_id,
            name=f"{sweep_path.name} ranking",
            group=node.get("group") or sweep_path.name,
            job_type="sweep",
        )
        if run := logger.experiment:
            with logger.surviving():
                logger.log_table("ranking", table.headings, without_local_paths(table.rows))
                said = " ".join([verdict.sentence, *verdict.remarks])
                found = {"verdict": said, "winner": verdict.winner.name}
                run.summary.update(without_local_paths(found | {"command": comparison.command}))
                run.finish()
