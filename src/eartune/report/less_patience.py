"""What a finished run would have given with less patience, read from its own validations."""

import math
from dataclasses import dataclass
from typing import Any

from eartune.report.stored_runs import StoredRun
from eartune.runs.roles import ADAPTER_CHECKPOINT, EARLY_STOPPING, FORGETTING_GUARD
from eartune.runs.settings import callback_nodes
from eartune.scoring.metrics import loss_sign
from eartune.training.stopping import StoppingRule


@dataclass(frozen=True)
class Stop:
    """Where a run ends with some patience, and what it has by then."""

    patience: int  # in validations, as in effect
    steps: int
    validations: int
    best_step: int | None
    best_rate: float | None


def stops_by_patience(run: StoredRun) -> list[Stop]:
    """From a patience of 1 up to the run's own. Empty if early stopping followed something else.

    Patience changes no weight, so this is exact.
    """
    patience, monitor = run.summary.schedule.get("patience"), f"val/{run.summary.monitor}"
    stoppers = callback_nodes(run.config, EARLY_STOPPING)
    has_minimum = any(run.settings.get(f"trainer.min_{unit}") for unit in ("epochs", "steps"))
    if not (run.summary.finished and patience and len(stoppers) == 1) or has_minimum:
        return []
    if stoppers[0].get("monitor", "val/wer") not in ("auto", monitor) or not run.curve:
        return []
    stops = []
    for each in range(1, patience + 1):
        stops.append(_replay(run, dict(stoppers[0]), each))
        if stops[-1].validations == len(run.curve):
            break  # more patience would have ended where the run did
    return stops


def _replay(run: StoredRun, stopper: dict[str, Any], patience: int) -> Stop:
    monitor, sign = f"val/{run.summary.monitor}", loss_sign(run.summary.direction)
    rule, seen = StoppingRule(patience, stopper.get("min_delta", 0.001)), []
    for line in run.validation_lines:
        seen.append(line)
        warming_up = (
            line["step"] <= stopper.get("warmup_steps", 0)
            or line.get("epoch", math.inf) <= stopper.get("warmup_epochs", 0)
            or (line.get("val/blank") and line["step"] <= stopper.get("max_blank_steps", 2_000))
        )
        rule.observe(sign * line[monitor], warming_up=bool(warming_up))
        if rule.exhausted:
            break
    eligible = (line for line in seen if _can_be_best(run, line))
    best = min(eligible, key=lambda line: sign * line[monitor], default=None)
    best_step, best_rate = (int(best["step"]), best[monitor]) if best else (None, None)
    base = (run.summary.baseline_validation or {}).get(run.summary.monitor)
    competed = base is not None and sign * (run.summary.best_rate or 0) <= sign * base
    if base is not None and competed and (best_rate is None or sign * best_rate >= sign * base):
        best_step, best_rate = 0, base
    return Stop(patience, int(seen[-1]["step"]), len(seen), best_step, best_rate)


def _can_be_best(run: StoredRun, line: dict[str, float]) -> bool:
    sign, rate = loss_sign(run.summary.direction), line[f"val/{run.summary.monitor}"]
    savers = callback_nodes(run.config, ADAPTER_CHECKPOINT)
    threshold = savers[0].get("threshold") if savers else None
    is_refused = any(
        guard.get("action") != "warn"
        and (line.get("val/guard/forgetting") or 0) > guard.get("max_loss", 0.03)
        for guard in callback_nodes(run.config, FORGETTING_GUARD)
    )
    return not is_refused and (threshold is None or sign * rate < sign * threshold)
