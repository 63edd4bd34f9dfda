"""Which settings go on from a rung, as a function of their validations so far."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from eartune.report.ties import Validation, is_tied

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
