"""Successive halving: train all cells to a rung, prune the weaker ones, and go on with the rest."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from eartune.errors import EartuneError
from eartune.report.ties import is_tied
from eartune.runs.request import Run
from eartune.runs.roles import setting_key
from eartune.sweeps.plan import Planner
from eartune.sweeps.rungs import RUNG_GROWTH, Standing, has_reached
from eartune.sweeps.sweep import Sweep

log = logging.getLogger(__name__)


@dataclass
class HalvingRule:
    """Gives each rung's places to the settings that can't be told from the leader, best first.

    There is a place for one in `reduction` settings, and one that is left over keeps a tied setting
    at a later rung. A setting that is improving fast enough to catch up goes on without a place.
    """

    reduction: float
    saved_places: float = 0.0

    def choose(self, standings: Mapping[str, Standing], monitor: str) -> set[str]:
        """The settings that go on. Those that have ended may lead, but need no place.

        Settings with the very same result take one place together, since nothing yet says which of
        them to drop.
        """
        ranked = sorted(standings, key=lambda name: standings[name].sort_key)
        leader, twins = standings[ranked[0]], defaultdict(list)
        live = {name: standings[name] for name in ranked if not standings[name].has_ended}
        for name, own in live.items():
            errors = [[clip.character_errors for clip in seed.clips] for seed in own.seeds]
            twins[own.objective, repr(errors)].append(name)

        def is_in_the_running(own: Standing) -> bool:
            if math.isinf(own.objective):  # no adapter has qualified as its best
                return math.isinf(leader.objective)
            return is_tied(leader.seeds, own.seeds, monitor)

        places = len(twins) / self.reduction + self.saved_places
        running = [names for names in twins.values() if is_in_the_running(live[names[0]])]
        kept = running[: math.ceil(places)]
        self.saved_places = max(places - len(kept), 0) / RUNG_GROWTH  # the next stretch costs more
        return {*chain(*kept), *(name for name in live if live[name].may_catch(leader))}


@dataclass(frozen=True)
class Halving:
    """Decides each rung only by what the cells showed there, however far any has gone since.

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
                "Halving ranks cells by validation, but these differ in their validation clips, as "
                "folds do, or in how they are scored. Use hydra/sweeper=grid."
            )
        epochs = self.first_rung_epochs or planner.first_validated_epoch(cells)
        rungs = ", ".join(str(epochs * RUNG_GROWTH**rung) for rung in range(3))
        places = f"one in {self.reduction:g} of the settings"
        log.info(f"After {rungs}, ... epochs, {places} goes on, and any that may yet catch up.")
        return epochs

    def train(self, sweep: Sweep, cells: Sequence[Run], epochs: int) -> None:
        """Train and prune from the rung at `epochs` on, until every cell has ended.

        Even a lone survivor halts at each rung, to be set against any cell that is added later.
        """
        in_play: dict[str, list[Run]] = defaultdict(list)  # each setting's seeds
        for cell in cells:
            in_play[setting_key(cell.config)].append(cell)
        rule = HalvingRule(self.reduction)
        while True:
            unseen = [c for c in chain(*in_play.values()) if not has_reached(c.folder, epochs)]
            sweep.train(unseen, halt_after_epochs=epochs)
            if any(sweep.summary_of(cell).status == "interrupted" for cell in unseen):
                return  # its job was cancelled, and a decision without it would be unfair

            standings = {}
            for setting, seeds in in_play.items():
                if sound := [cell for cell in seeds if not sweep.has_failed(cell)]:
                    standings[setting] = Standing.of([cell.folder for cell in sound], epochs)
                    monitor = sweep.summary_of(sound[0]).monitor
            kept = {setting for setting, standing in standings.items() if standing.has_ended}
            if len(kept) == len(standings):
                return
            kept |= rule.choose(standings, monitor)
            for setting in sorted(standings.keys() - kept):
                for cell in in_play[setting]:
                    sweep.prune(cell, f"After epoch {epochs}, other settings were ahead of it.")
            in_play = {setting: seeds for setting, seeds in in_play.items() if setting in kept}
            epochs *= RUNG_GROWTH
