"""A comparison that ends in a command: the one that trains its winner again."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from eartune.config.composing import Composer, resolved
from eartune.config.overrides import override_key, train_command, written_value
from eartune.errors import EartuneError
from eartune.report.comparison import Comparison
from eartune.report.ranking import rank_runs
from eartune.runs import RunFolder
from eartune.runs.roles import Role, role_of
from eartune.runs.settings import FOLD, Config


def conclude(
    paths: Iterable[Path],
    metric: str | None = None,
    normalizer: str | Callable[[str], str] | None = None,
) -> Comparison:
    ranking, command = rank_runs(paths, metric, normalizer), None
    if winner := ranking.winner:
        overrides = repeating_overrides(winner.folder)
        if winner.is_pooled:  # the folds have chosen a setting, and the model needs all the clips
            overrides = [o for o in overrides if override_key(o) not in (FOLD, "data.folds")]
        command = train_command(overrides)
    return Comparison(ranking.rows, ranking.columns, ranking.monitor, command=command)


def repeating_overrides(run: RunFolder) -> list[str]:
    """Overrides that give the run's config from today's defaults, in a single run.

    They are the run's own, and one more for each value that those no longer lead to: one from a
    config file that is not at hand, or from an earlier release's defaults.
    """
    composer, stored = Composer.stock(), run.read_config() or {}
    own = [o for o in run.read_overrides() if not override_key(o).startswith("hydra")]
    latest = {override_key(override): override for override in own}
    # One that a later one replaced is left out, unless it made or removed the key.
    own = [o for o in own if o in latest.values() or o.startswith(("+", "~"))]
    without_preset = [override for override in own if override_key(override) != "sweep"]
    for overrides in (without_preset, [*own, "hydra.mode=RUN"]):
        with suppress(HydraException, OmegaConfBaseException, EartuneError, ValueError):
            return [*overrides, *_differences(resolved(composer.compose(overrides)), stored)]
    return _differences(resolved(composer.compose([])), stored)


def _differences(composed: Config, stored: Config, prefix: str = "") -> list[str]:
    overrides = []
    for name in dict.fromkeys([*composed, *stored]):
        key, ours, theirs = f"{prefix}{name}", composed.get(name), stored.get(name)
        if ours == theirs or role_of(key, {}) is Role.NEUTRAL:
            continue
        if isinstance(ours, dict) and isinstance(theirs, dict):
            overrides += _differences(ours, theirs, f"{key}.")
        elif name not in stored or (theirs is None and isinstance(ours, dict)):
            overrides.append(f"~{key}")
        else:
            overrides.append(f"{'' if name in composed else '+'}{key}={written_value(theirs)}")
    return overrides
