"""What the stock configs' numbers and paths may be, checked before anything is built.

A class of eartune's checks its own arguments where it can word the advice better. These are the
rest: those of Lightning and torch, and those whose class would otherwise meet a string.
"""

import math
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from eartune.errors import EartuneError
from eartune.runs.outputs import check_writable
from eartune.runs.roles import ADAPTER_CHECKPOINT, FORGETTING_GUARD, PLATEAU
from eartune.runs.settings import Config


class Rule(NamedTuple):
    wanted: str  # completes "must be"
    allows: Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_whole(value: Any) -> bool:
    return _is_number(value) and value == int(value)


def _or_null(rule: Rule) -> Rule:
    return Rule(f"{rule.wanted}, or null", lambda value: value is None or rule.allows(value))


def _is_batch_count(value: Any) -> bool:
    """As in Lightning, a whole number counts batches and a fraction is a share of them."""
    return _is_number(value) and value > 0 and (isinstance(value, int) or value <= 1)


def _is_duration(value: Any) -> bool:
    if isinstance(value, Mapping):  # Lightning also takes {hours: 2}
        units = ("weeks", "days", "hours", "minutes", "seconds")
        return all(unit in units and _is_number(count) for unit, count in value.items())
    return isinstance(value, str) and bool(re.fullmatch(r"\s*\d+(:\d+){3}\s*", value))


NUMBER = Rule("a number", _is_number)
NOT_NEGATIVE = Rule("a number, 0 or more", lambda v: _is_number(v) and v >= 0)
POSITIVE = Rule("a number above 0", lambda v: _is_number(v) and v > 0)
FRACTION = Rule("a fraction from 0 to 1, such as 0.1", lambda v: _is_number(v) and 0 <= v <= 1)
WHOLE = Rule("a whole number, 0 or more", lambda v: _is_whole(v) and v >= 0)
COUNT = Rule("a whole number, 1 or more", lambda v: _is_whole(v) and v >= 1)
LIMIT = Rule(
    "a whole number, 1 or more, or -1 for no limit (to score without training, use `eartune "
    "evaluate`)",
    lambda v: v == -1 or COUNT.allows(v),
)
BATCHES = Rule("a whole number of batches, or a fraction such as 0.5", _is_batch_count)
PATH = Rule("a path or a name", lambda v: isinstance(v, str | int) and not isinstance(v, bool))
OUTPUT_FOLDER = _or_null(Rule("a path", lambda v: isinstance(v, str)))
EXISTING_PATH = Rule("a corpus that exists", lambda v: os.path.exists(os.path.expanduser(str(v))))  # noqa: PTH110, PTH111
TRUTH = Rule("true or false", lambda v: v in (True, False))

_TRAINER = "lightning.pytorch.Trainer"
_DATA = "eartune.training.datamodule.SpeechDataModule"
_MODEL_RULES = {
    "name": Rule("a hub name or a folder", lambda v: isinstance(v, str) and bool(v)),
    "bucket_seconds": POSITIVE,
    "add_letters": TRUTH,
    "tail_seconds": _or_null(NOT_NEGATIVE),
}
_PLACES = dict.fromkeys(("root", "train", "val", "test", "audio_root", "exclude"), _or_null(PATH))
# By a node's _target_, or by its key if it has none.
_RULES: dict[str, dict[str, Rule]] = {
    _TRAINER: {
        "max_epochs": _or_null(LIMIT),
        "max_steps": LIMIT,
        "max_time": _or_null(Rule("DD:HH:MM:SS, such as 00:01:30:00", _is_duration)),
        "num_nodes": COUNT,
        "accumulate_grad_batches": COUNT,
        "gradient_clip_val": _or_null(NOT_NEGATIVE),
        "check_val_every_n_epoch": _or_null(COUNT),
        "val_check_interval": _or_null(
            Rule(BATCHES.wanted, lambda v: _is_batch_count(v) or _is_duration(v))
        ),
        "limit_train_batches": _or_null(BATCHES),
        "limit_val_batches": _or_null(Rule(BATCHES.wanted, lambda v: v == 0 or _is_batch_count(v))),
        "log_every_n_steps": _or_null(WHOLE),
        "num_sanity_val_steps": _or_null(Rule(WHOLE.wanted, lambda v: v == -1 or WHOLE.allows(v))),
    },
    _DATA: {
        **_PLACES,
        **dict.fromkeys(
            ("max_bad_share", "timed_share", "joined_share", "silence_share", "silence_noise"),
            FRACTION,
        ),
        "hold_out_seed": Rule("a whole number", _is_whole),
        "weight": NOT_NEGATIVE,
        "batch_seconds": _or_null(POSITIVE),
        "speeds": Rule(
            "a list such as [0.9,1.1]", lambda v: isinstance(v, list) and all(map(_is_number, v))
        ),
        **dict.fromkeys(("allow_commands", "drop_tags", "trust_splits"), TRUTH),
        **dict.fromkeys(("blank_is_silence", "skip_unusable"), TRUTH),
    },
    "eartune.adapters.Lora": {
        "rank": COUNT,
        "alpha": _or_null(POSITIVE),
        "decoder_scale": NOT_NEGATIVE,
        "dropout": FRACTION,
        "start_from": _or_null(EXISTING_PATH._replace(wanted="a folder such as RUN/adapters/best")),
    },
    "eartune.training.replay.Replay": {
        "root": _or_null(PATH),
        "share": Rule("a number above 0, such as 0.125 (or set replay=none)", POSITIVE.allows),
        "weight": NOT_NEGATIVE,
        "max_clips": COUNT,
    },
    "torch.optim.AdamW": {
        "lr": NOT_NEGATIVE._replace(wanted="a learning rate, such as 5e-4"),
        "weight_decay": NOT_NEGATIVE,
    },
    "eartune.training.schedulers.WarmupConstant": {"warmup_steps": WHOLE},
    "eartune.training.schedulers.WarmupCosine": {"warmup_steps": WHOLE},
    FORGETTING_GUARD: {"root": EXISTING_PATH},
    PLATEAU: {"factor": FRACTION, "patience": WHOLE},
    ADAPTER_CHECKPOINT: {
        "threshold": _or_null(NUMBER),
        "dirpath": OUTPUT_FOLDER,
    },
    "eartune.training.tracking.WandbRunLogger": dict.fromkeys(
        ("upload_transcripts", "upload_adapter", "upload_whole_model"), TRUTH
    ),
    "": {"seed": Rule(WHOLE.wanted, lambda v: isinstance(v, int) and 0 <= v <= sys.maxsize)},
    "objective": {"label_smoothing": FRACTION, "spec_augment": NOT_NEGATIVE},
    "scoring": {"max_tokens_per_word": _or_null(NOT_NEGATIVE), "drift_clips": WHOLE},
    "resume": {
        "every_minutes": Rule(
            NOT_NEGATIVE.wanted, lambda v: v == math.inf or NOT_NEGATIVE.allows(v)
        )
    },
}


def check_settings(node: Config, prefix: str = "") -> None:
    """Refuse the first value in a config that breaks its rule."""
    target = str(node.get("_target_", prefix.removesuffix(".")))
    rules = _MODEL_RULES if target.startswith("eartune.recognizers.") else _RULES.get(target, {})
    for name, value in node.items():
        setting = f"{prefix}{name}={'null' if value is None else value}"
        if name in rules and not rules[name].allows(value):
            raise EartuneError(f"{setting} must be {rules[name].wanted}.")
        if rules.get(name) is OUTPUT_FOLDER and value:
            check_writable(setting, value)
        if isinstance(value, Mapping):
            check_settings(value, f"{prefix}{name}.")
