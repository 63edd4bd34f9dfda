"""What each config key does to a run: the one table behind resuming, sharing and comparing."""

import json
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from eartune.runs.settings import Config, differing_keys, flatten

EARLY_STOPPING = "eartune.callbacks.EarlyStoppingOnWER"
ADAPTIVE_SCHEDULE = "eartune.callbacks.AdaptiveTrainScheduling"
ADAPTER_CHECKPOINT = "eartune.callbacks.AdapterCheckpoint"
FORGETTING_GUARD = "eartune.callbacks.ForgettingGuard"
PLATEAU = "eartune.training.schedulers.Plateau"


class Role(Enum):
    FIXED = auto()  # changes the training, and a checkpoint would mean something else under it
    INPUT = auto()  # picks a model or clips, which a resume compares by their content
    ADJUSTABLE = auto()  # changes the training, and may change on a resume
    FORKING = auto()  # the same, but only from the validation at which it moves the learning rate
    STOPPING = auto()  # only decides which epochs are validated and where the run ends
    NEUTRAL = auto()  # changes no result


# An entry is a key or a section, in which a class's _target_ may stand for the key of its node.
# The most specific entry wins, and a key under none of them is FIXED.
_ENTRIES = {
    Role.FIXED: [
        "trainer.accumulate_grad_batches",
        "trainer.limit_train_batches",
        "trainer.limit_val_batches",
    ],
    Role.INPUT: [
        *("model.name", "model.revision", "adapter.start_from", "replay.root"),
        *("data.root", "data.train", "data.val", "data.test", "data.name", "data.language"),
        *("data.layout", "data.encoding", "data.audio_root", "data.columns", "data.allow_commands"),
        *("data.max_bad_share", "data.hold_out_seed", "data.weight", "data.validate"),
        *("data.extra", "data.monitor", "data.tier", "data.exclude"),
        *("data.blank_is_silence", "data.skip_unusable", "data.trust_splits"),
        *("data.first_channel", "data.literal_text", "data.folds", "data.fold", "data.max_hours"),
        *("data.noise", "data.rooms"),
    ],
    Role.ADJUSTABLE: [
        *("trainer", "callbacks", "data.eval_batch_size", "model.gradient_checkpointing"),
        *("data._target_", "scoring.drift_clips"),
        # Torch's own schedulers restore their settings from the checkpoint, so theirs are FIXED.
        "eartune.training.schedulers.WarmupConstant",
        "eartune.training.schedulers.WarmupCosine",
    ],
    Role.FORKING: [PLATEAU, f"{ADAPTIVE_SCHEDULE}.min_lrschedule_patience"],
    Role.STOPPING: [
        *(f"{EARLY_STOPPING}.{name}" for name in ("patience", "min_delta")),
        *(f"{EARLY_STOPPING}.{name}" for name in ("warmup_steps", "warmup_epochs")),
        *(f"{ADAPTIVE_SCHEDULE}.{name}" for name in ("decay", "max_interval")),
        f"{ADAPTIVE_SCHEDULE}.min_earlystop_patience",
    ],
    Role.NEUTRAL: ["logger", "resume", "data.num_workers", "data.cache_megabytes"],
}
_ROLES = {entry: role for role, entries in _ENTRIES.items() for entry in entries}


def role_of(key: str, flat_config: Mapping[str, Any]) -> Role:
    node, _, name = key.rpartition(".")
    entries = []
    if (target := flat_config.get(f"{node}._target_")) and name != "_target_":
        entries += [f"{target}.{name}", str(target)]
    entries += [key.rsplit(".", cut)[0] for cut in range(key.count(".") + 1)]
    return next((_ROLES[entry] for entry in entries if entry in _ROLES), Role.FIXED)


def settings_of(config: Config, *roles: Role) -> dict[str, Any]:
    """The config's values that have one of these roles, by their dotted keys."""
    flat = flatten(config)
    return {key: value for key, value in flat.items() if role_of(key, flat) in roles}


def effective_settings(config: Config) -> dict[str, Any]:
    """The values that can change a result."""
    return settings_of(config, *(set(Role) - {Role.NEUTRAL}))


def setting_key(config: Config) -> str:
    """Equal for configs that are seeds of one setting."""
    return json.dumps(effective_settings(config) | {"seed": None}, sort_keys=True)


def changed_settings(old: Config, new: Config) -> list[str]:
    """The keys in which two configs differ, less those that can't change a result."""
    return differing_keys([effective_settings(old), effective_settings(new)])
