"""Train a grid of rates and ranks to its end, and replay halving's rule on its validations.

    python -m scripts.benchmark.halving CORPUS FOLDER [OVERRIDE...]

It prints the share of the steps that halving takes, and whether it keeps the winner. Runs that
have finished in FOLDER are not trained again.
"""

import argparse
import shutil
import sys
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

from lightning.pytorch import LightningModule, Trainer

import eartune
from eartune.config.overrides import path_override
from eartune.report.stored_runs import StoredRun
from eartune.report.ties import Validation
from eartune.runs import RunFolder
from eartune.sweeps.halving import HalvingRule
from eartune.sweeps.rungs import RUNG_GROWTH, Standing, trends
from eartune.training.loops import LoopCallback, position

RATES, RANKS = (1e-4, 3e-4, 1e-3, 3e-3), (4, 32)
REDUCTION = 3


class KeepEachEpochsBest(LoopCallback):
    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run = RunFolder(trainer.default_root_dir)
        kept = run.predictions_path(f"epoch-{position(trainer).epoch}")
        trained = run.predictions_path("best_trained")  # which is there while the base model leads
        shutil.copyfile(
            trained if trained.exists() else run.predictions_path("best_validation"), kept
        )


def replay(runs: list[StoredRun], first_rung_epochs: int) -> tuple[int, list[StoredRun]]:
    """The steps that halving takes, and the runs that it lets finish."""

    def standing(run: StoredRun, rung: int) -> Standing:
        trend, loss = trends([run.folder], rung)
        best = Validation(trend.best, run.predictions(f"epoch-{min(rung, run.summary.epochs)}"))
        return Standing([best], trend, loss, has_ended=run.summary.epochs <= rung)

    rule, epochs, steps = HalvingRule(REDUCTION), first_rung_epochs, 0
    while any(run.summary.epochs > epochs for run in runs):
        standings = {run.name: standing(run, epochs) for run in runs}
        kept = {name for name, own in standings.items() if own.has_ended}
        kept |= rule.choose(standings, runs[0].summary.monitor)
        steps += sum(run.curve[epochs - 1][0] for run in runs if run.name not in kept)
        runs, epochs = [run for run in runs if run.name in kept], epochs * RUNG_GROWTH
    return steps + sum(run.summary.steps for run in runs), runs


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    common = ["data=corpus", path_override("data.root", options.corpus.resolve())]
    common += ["callbacks=wer_early_stop", "logger=none"]  # so that each epoch is validated
    common += options.overrides
    for rate, rank in product(RATES, RANKS):
        with redirect_stdout(sys.stderr):
            eartune.train(
                [*common, f"optimizer.lr={rate}", f"adapter.rank={rank}"],
                folder=options.folder / f"lr={rate},rank={rank}",
                callbacks=[KeepEachEpochsBest()],
            )
    plain = eartune.compare(options.folder)
    all_steps, best = sum(run.summary.steps for run in plain.runs), plain.rows[0]
    print(f"The plain grid takes {all_steps} steps; {best.label} has {best.validation_rate:.1%}.")
    for first_rung_epochs in (1, 2):
        steps, finished = replay(plain.runs, first_rung_epochs)
        winner = next(row for row in plain.rows if row.runs[0] in finished)
        print(
            f"With the first rung at epoch {first_rung_epochs}, halving takes {steps} "
            f"({steps / all_steps:.0%}); {winner.label} has {winner.validation_rate:.1%}, ranks "
            f"{winner.rank} and is {'' if winner.tied_with_best else 'NOT '}tied with the best."
        )


if __name__ == "__main__":
    main()
