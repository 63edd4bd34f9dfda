"""A sweep preset's overrides, fitted to the corpus and to the callbacks that are selected."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import yaml

from eartune.config import override_key
from eartune.runs.folder import SWEEP_FILE
from eartune.runs.migration import EARLIER_GRIDS
from eartune.stored_format import damaged
from eartune.sweeps.cells import missing_callback
from eartune.sweeps.plan import Planner
from eartune.sweeps.sweep import Sweep

DECAY = "callbacks.adaptive_schedule.decay"


@dataclass(frozen=True)
class Preset:
    """`hydra.sweeper.params`, and the validation intervals, in epochs, to sweep the decay for."""

    params: Mapping[str, object]
    intervals: Sequence[int] = ()

    def overrides(self, sweep: Sweep, planner: Planner, arguments: Sequence[str]) -> list[str]:
        """What goes before the user's own `arguments`, which replace any that they repeat."""
        preset = self._as_begun(sweep)
        overrides = [
            f"{key}={values}"
            for key, values in preset.params.items()
            # One value for a callback only keeps it out of the sweep's way.
            if "," in str(values) or not missing_callback(sweep.config, key)
        ]
        if preset.intervals and DECAY not in map(override_key, arguments):
            first = sweep.cell_maker.first_config([*overrides, f"{DECAY}=0", *arguments])
            batches = planner.batches_per_epoch(first)
            longest = first["callbacks"]["adaptive_schedule"]["max_interval"]
            decays = (
                min(math.log(interval / longest), 0) / batches for interval in preset.intervals
            )
            overrides.append(f"{DECAY}={','.join(f'{decay:.2g}' for decay in decays)}")
        return overrides

    def _as_begun(self, sweep: Sweep) -> "Preset":
        """A sweep that began under an earlier release goes on with that release's grid."""
        file, hydra = sweep.path / SWEEP_FILE, sweep.config.hydra
        is_users = any("hydra.sweeper.params" in override for override in hydra.overrides.hydra)
        if not file.exists() or is_users or hydra.runtime.choices.get("sweep") not in EARLIER_GRIDS:
            return self
        try:
            stored = yaml.safe_load(file.read_bytes())["hydra"]["sweeper"].get("params")
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise damaged(file, error) from error
        if stored != (earlier := EARLIER_GRIDS[hydra.runtime.choices["sweep"]]):
            return self
        hydra.sweeper.params = None  # or the two would be merged
        hydra.sweeper.params = earlier  # which is written back, for the next time
        return Preset(earlier)
