"""Comparing configs key by key."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Config = Mapping[str, Any]

FOLD, MAX_HOURS = "data.fold", "data.max_hours"
CHRF_METRIC = {"_target_": "eartune.scoring.metrics.chrf", "direction": "max", "normalized": False}


def translates(config: Config) -> bool:
    return bool(config.get("model", {}).get("task") == "translate")


def own_metrics(config: Config) -> dict[str, Any]:
    """`scoring.metrics` by name, less those that are switched off. Translating adds `chrf`."""
    nodes = config.get("scoring", {}).get("metrics") or {}
    if translates(config):
        nodes = {"chrf": CHRF_METRIC, **nodes}
    return {name: node for name, node in nodes.items() if node is not None}


def callback_nodes(config: Config, target: str) -> list[Config]:
    nodes = (config.get("callbacks") or {}).values()
    return [node for node in nodes if isinstance(node, Mapping) and node.get("_target_") == target]


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` becomes `{"a.b": 1}`, the key that a user would override."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_under(key: str, sections: Iterable[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def differing_keys(flat_configs: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for config in flat_configs for key in config)
    return [
        key
        for key in keys
        if any(config.get(key) != flat_configs[0].get(key) for config in flat_configs)
    ]


def short_names(keys: Sequence[str]) -> dict[str, str]:
    """Each key's last part, or as many more as it takes to tell the keys apart."""

    def tail(key: str, parts: int) -> str:
        return ".".join(key.split(".")[-parts:])

    def shortest(key: str) -> str:
        first = 2 if tail(key, 1) in ("_target_", "name", "root") else 1  # too vague alone
        for parts in range(first, key.count(".") + 1):
            if all(tail(other, parts) != tail(key, parts) for other in keys if other != key):
                return tail(key, parts)
        return key

    return {key: shortest(key) for key in keys}
