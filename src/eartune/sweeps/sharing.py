"""Which cells pass through the same weights. When in doubt, they don't."""

import json
from collections.abc import Mapping
from typing import Any

from eartune.runs.roles import (
    ADAPTER_CHECKPOINT,
    ADAPTIVE_SCHEDULE,
    EARLY_STOPPING,
    FORGETTING_GUARD,
    PLATEAU,
    Role,
    settings_of,
)
from eartune.runs.settings import Config, flatten

MODULE = "eartune.training.module.SpeechModule"
EVENTS = "eartune.callbacks.TrainingEvents"
PROGRESS = "eartune.callbacks.TerminalProgress"
ANNEALED_VALUE = "eartune.callbacks.AnnealedValue"

BLIND_SCHEDULERS = (
    "eartune.training.schedulers.WarmupCosine",
    "eartune.training.schedulers.WarmupConstant",
)
# With these, a run's end or its validations don't fall on the epochs that cells keep track of.
UNSHARED_TRAINER_SETTINGS = ("max_time", "val_check_interval", "min_epochs", "min_steps")


def why_not_shared(config: Config) -> str | None:
    if config["module"]["_target_"] != MODULE:
        return "the module may depend on validation"
    if config["scheduler"].get("_target_") not in (*BLIND_SCHEDULERS, PLATEAU):
        return "the scheduler may depend on validation"
    trainer = config["trainer"]
    for key in UNSHARED_TRAINER_SETTINGS:
        if trainer.get(key) is not None:
            return f"trainer.{key} is set"
    if trainer.get("check_val_every_n_epoch", 1) is None or trainer.get("limit_val_batches") == 0:
        return "validation is not by epochs"
    for name, node in (config.get("callbacks") or {}).items():
        if node is not None and not _is_understood(node):
            return f"callbacks.{name} may depend on validation or on its folder"
    return None


def trajectory_key(config: Config) -> str:
    """Equal for configs that differ only in when they validate and stop, and in their plateaus."""
    settings = settings_of(config, Role.FIXED, Role.INPUT, Role.ADJUSTABLE)
    return json.dumps({k: v for k, v in settings.items() if v is not None}, sort_keys=True)


def _is_understood(node: Any) -> bool:
    target = node.get("_target_") if isinstance(node, Mapping) else None
    if target == ADAPTER_CHECKPOINT:
        return node.get("dirpath") is None
    if target == FORGETTING_GUARD:
        return bool(node.get("action") != "stop")
    if target == EVENTS:
        entries = node.get("anneal") or []
        entries = entries.values() if isinstance(entries, Mapping) else entries
        hooks = [flatten(entry).get("hook._target_") for entry in entries]
        return node.keys() <= {"_target_", "anneal"} and set(hooks) <= {ANNEALED_VALUE}
    return target in (EARLY_STOPPING, ADAPTIVE_SCHEDULE, PROGRESS)
