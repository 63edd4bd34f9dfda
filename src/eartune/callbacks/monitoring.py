"""What callbacks that follow a validation metric have in common."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer

from eartune.errors import EartuneError


def is_training_validation(trainer: Trainer) -> bool:
    """Neither the sanity check nor a stand-alone `trainer.validate`."""
    return trainer.state.fn == "fit" and not trainer.sanity_checking


def monitored_value(trainer: Trainer, monitor: str, asker: object) -> float:
    if monitor not in trainer.callback_metrics:
        logged = ", ".join(sorted(trainer.callback_metrics)) or "none"
        raise EartuneError(
            f"{type(asker).__name__} monitors {monitor!r}, which was never logged. "
            f"Set its `monitor` to one of the metrics that exist: {logged}."
        )
    return float(trainer.callback_metrics[monitor])


def monitored_direction(module: LightningModule, monitor: str, mode: str | None) -> str:
    """`mode` if one was given, else what the module knows of the figure, else `min`."""
    if mode not in (None, "min", "max"):
        raise SettingError(f"mode={mode!r} for {monitor} must be min, max or null.")
    return mode or getattr(module, "direction_of", lambda _: "min")(monitor)


def check_count(owner: object, name: str, value: Any, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise SettingError(
            f"{type(owner).__name__}: {name}={value!r} must be a whole number, {minimum} or more."
        )


class SettingError(EartuneError, ValueError):
    """A callback was given an impossible argument."""
