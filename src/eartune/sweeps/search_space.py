"""Optuna's search space, from Hydra's sweep overrides."""

from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from optuna import Trial
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from eartune.errors import EartuneError

Distribution = CategoricalDistribution | FloatDistribution | IntDistribution


def read_search_space(
    declared: Mapping[str, Mapping[str, Any]], arguments: Sequence[str]
) -> tuple[dict[str, Distribution], list[str]]:
    """What to search, and the overrides that every trial gets.

    `declared` is `hydra.sweeper.search_space`. An argument replaces an earlier entry for its key.
    """
    space = {key: _declared(key, node) for key, node in declared.items()}
    fixed: list[str] = []
    for override in OverridesParser.create().parse_overrides(list(arguments)):
        key = override.get_key_element()
        if override.is_sweep_override():
            space[key] = _swept(override)
            fixed = [earlier for earlier in fixed if earlier.partition("=")[0] != key]
        else:
            space.pop(key, None)
            fixed.append(str(override.input_line))
    return space, fixed


def suggest(trial: Trial, key: str, distribution: Distribution) -> None:
    """Have the sampler fill in `trial.params[key]`, unless the trial has that already."""
    if isinstance(distribution, CategoricalDistribution):
        trial.suggest_categorical(key, distribution.choices)
    else:
        ask = (
            trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
        )
        bounds: Any = vars(distribution)
        ask(key, **bounds)


def grid_values(key: str, distribution: Distribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    if not (step := distribution.step):
        raise EartuneError(f"The grid sampler needs choices or a range for {key}, not an interval.")
    count = round((distribution.high - distribution.low) / step) + 1
    return [distribution.low + index * step for index in range(count)]


def _swept(override: Override) -> Distribution:
    sweep: Any = override.value()
    if isinstance(sweep, IntervalSweep):
        return _numbers(sweep.start, sweep.end, log="log" in sweep.tags)
    if isinstance(sweep, RangeSweep) and not sweep.shuffle:
        return _numbers(sweep.start, sweep.stop, step=sweep.step)
    choices: Any = list(override.sweep_iterator(transformer=Transformer.encode))
    return CategoricalDistribution(choices)


def _numbers(low: Any, high: Any, step: Any = None, *, log: bool = False) -> Distribution:
    if all(isinstance(number, int) for number in (low, high, step or 1)):
        return IntDistribution(low, high, log=log, step=step or 1)
    return FloatDistribution(low, high, log=log, step=step)


def _declared(key: str, node: Mapping[str, Any]) -> Distribution:
    try:
        if node["type"] == "categorical":
            return CategoricalDistribution(list(node["choices"]))
        kind = {"int": int, "float": float}[node["type"]]
        step = node.get("step") and kind(node["step"])
        return _numbers(kind(node["low"]), kind(node["high"]), step, log=bool(node.get("log")))
    except (KeyError, TypeError, ValueError) as error:
        raise EartuneError(
            f"hydra.sweeper.search_space.{key} needs type: categorical with choices, or type: int "
            f"or float with low and high ({error})."
        ) from error
