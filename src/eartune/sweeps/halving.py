"""Successive halving: train all cells to a rung, prune the weaker ones, and go on with the rest."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain
from statistics import fmean

from eartune.errors import EartuneError
from eartune.report.ties import Validation, is_tied
from eartune.runs import FORMAT, RunFolder
from eartune.runs.atomic import write_json
from eartune.runs.migration import read_stored_json
from eartune.runs.request import Run
from eartune.runs.roles import setting_key
from eartune.scoring import ScoredClip
from eartune.sweeps.plan import Planner
from eartune.sweeps.sweep import Sweep

log = logging.getLogger(__name__)

RUNG_GROWTH = 2  # each rung is after so many times the epochs of the one before


@dataclass
class HalvingRule:
    """Gives each rung's places to the settings that can't be told from the leader, best first.

    There is a place for one in `reduction` settings. A setting that is clearly behind gets none,
    and a place that is left over keeps a tied setting at a later rung.
    """

    reduction: float
    saved_places: float = 0.0

    def choose(
        self,
        validations: Mapping[str, Sequence[Validation]],
        monitor: str,
        ended: Collection[str] = (),
    ) -> set[str]:
        """The settings that go on, given each one's best validation for each of its seeds.

        Those that have `ended` by themselves may lead, but need no place. Settings with the very
        same result take one place together, since nothing yet says which of them to drop.
        """
        means = {name: fmean(v.objective for v in seeds) for name, seeds in validations.items()}
        ranked = sorted(validations, key=means.__getitem__)
        twins = defaultdict(list)
        for name in ranked:
            if name not in ended:
                errors = [[c.character_errors for c in v.clips] for v in validations[name]]
                twins[means[name], repr(errors)].append(name)

        def is_in_the_running(name: str) -> bool:
            if math.isinf(means[name]):  # no adapter has qualified as its best
                return math.isinf(means[ranked[0]])
            return is_tied(validations[ranked[0]], validations[name], monitor)

        places = len(twins) / self.reduction + self.saved_places
        running = [names for names in twins.values() if is_in_the_running(names[0])]
        kept = running[: math.ceil(places)]
        self.saved_places = max(places - len(kept), 0) / RUNG_GROWTH  # the next stretch costs more
        return {name for names in kept for name in names}


@dataclass(frozen=True)
class Halving:
    """Each cell's folder keeps what it showed at each rung, so a rerun decides as the first did.

    Args:
        reduction: A rung has a place for one in so many settings.
        first_rung_epochs: By default, as soon as every cell has validated.
    """

    reduction: float = 3
    first_rung_epochs: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.reduction, int | float) or not self.reduction >= 1:
            raise EartuneError(f"hydra.sweeper.reduction={self.reduction} must be 1 or more.")
        epochs = self.first_rung_epochs
        if epochs is not None and not (isinstance(epochs, int) and epochs >= 1):
            raise EartuneError(
                f"hydra.sweeper.first_rung_epochs={epochs} must be a whole number, 1 or more."
            )

    def plan(self, cells: Sequence[Run], planner: Planner) -> int:
        """Check that the cells can be ranked, and return the epochs of the first rung."""
        grounds = set()
        for cell in cells:
            with suppress(EartuneError):  # it will fail alone
                clips = planner.corpus_facts(cell.config).fingerprints["val"]
                grounds.add(
                    json.dumps([clips, cell.config["scoring"], cell.config["data"].get("monitor")])
                )
        if len(grounds) > 1:
            raise EartuneError(
                "Halving ranks cells by validation, but these differ in their validation clips or "
                "in how they are scored. Use hydra/sweeper=grid, or a sweep for each kind."
            )
        epochs = self.first_rung_epochs or planner.first_validated_epoch(cells)
        rungs = ", ".join(str(epochs * RUNG_GROWTH**rung) for rung in range(3))
        log.info(
            f"After {rungs}, ... epochs, about one in {self.reduction:g} of the settings goes on."
        )
        return epochs

    def survivors(self, sweep: Sweep, cells: Sequence[Run], epochs: int) -> list[Run]:
        """Train and prune from the rung at `epochs` on, until at most one setting is in play."""
        in_play: dict[str, list[Run]] = defaultdict(list)  # each setting's seeds
        for cell in cells:
            in_play[setting_key(cell.config)].append(cell)
        ended: dict[str, list[Validation]] = {}  # settings that stopped by themselves
        rule = HalvingRule(self.reduction)
        while len(in_play) > 1 or (in_play and ended):
            unseen = [c for c in chain(*in_play.values()) if not _read_rung(c.folder, epochs)]
            sweep.train(unseen, halt_after_epochs=epochs)
            if any(sweep.summary_of(cell).status == "interrupted" for cell in unseen):
                return []  # its job was cancelled, and a decision without it would be unfair

            at_rung: dict[str, list[Validation]] = {}
            for setting, seeds in in_play.items():
                if seeds := [cell for cell in seeds if not sweep.has_failed(cell)]:
                    shown = [_record_rung(sweep, cell, epochs) for cell in seeds]
                    (at_rung if any(shown) else ended)[setting] = [
                        validation or _best_validation(cell.folder)
                        for validation, cell in zip(shown, seeds, strict=True)
                    ]
                    monitor = sweep.summary_of(seeds[0]).monitor

            kept = rule.choose(at_rung | ended, monitor, ended) if at_rung else set()
            # A cell that is added or mended later takes no place from one that has gone on.
            kept |= {
                setting
                for setting in at_rung
                if any(sweep.summary_of(cell).epochs > epochs for cell in in_play[setting])
            }
            for setting in sorted(at_rung.keys() - kept):
                for cell in in_play[setting]:
                    sweep.prune(cell, f"After epoch {epochs}, other settings were ahead of it.")
            in_play = {setting: seeds for setting, seeds in in_play.items() if setting in kept}
            epochs *= RUNG_GROWTH
        return list(chain(*in_play.values()))


def _best_validation(run: RunFolder) -> Validation:
    """That of its trained weights, which tells cells apart even before any beats the base model."""
    summary = run.read_summary()
    if not summary or math.isinf(summary.progress):
        return Validation(math.inf, [])
    clips = run.read_predictions("best_trained" if summary.stands_for_base else "best_validation")
    return Validation(summary.progress, sorted(clips, key=lambda clip: clip.id))


def _record_rung(sweep: Sweep, cell: Run, epochs: int) -> Validation | None:
    """The cell's best validation at the rung; None if it ended by itself before that."""
    folder = cell.folder
    if not (_read_rung(folder, epochs) or sweep.is_finished(cell)):
        best = _best_validation(folder)
        record = {
            "objective": best.objective if best.clips else None,
            "clips": list(map(asdict, best.clips)),
        }
        write_json(folder.rung_path(epochs), {"format": FORMAT, **record})
    return _read_rung(folder, epochs)


def _read_rung(run: RunFolder, epochs: int) -> Validation | None:
    if not run.rung_path(epochs).exists():
        return None
    stored = read_stored_json(run.rung_path(epochs))
    clips = list(map(ScoredClip.from_json, run.migrated(stored["clips"])))
    return Validation(stored["objective"] if clips else math.inf, clips)
