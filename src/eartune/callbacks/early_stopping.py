"""Stop when the validation error rate no longer falls."""

import logging
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks.early_stopping import EarlyStopping, EarlyStoppingReason

from eartune.callbacks.monitoring import (
    SettingError,
    check_count,
    is_training_validation,
    monitored_direction,
    monitored_value,
)
from eartune.scoring.metrics import format_metric, loss_sign
from eartune.training.loops import LoopCallback
from eartune.training.stopping import StoppingRule

log = logging.getLogger(__name__)


class EarlyStoppingOnWER(LoopCallback, EarlyStopping):
    """Stops after `patience` validations in a row that don't beat the best by over `min_delta`.

    Args:
        patience: How many validations in a row may fail to improve.
        min_delta: What an improvement must exceed, in the monitored figure's own unit.
        monitor: The logged figure to follow.
        warmup_steps: Validations up to this step can set the best, but use no patience.
        warmup_epochs: The same, in epochs.
        max_blank_steps: Up to this step, a new CTC head that writes nothing uses no patience.
        mode: `min` or `max`, for a figure whose direction the module doesn't know.
    """

    def __init__(
        self,
        patience: int = 2,
        min_delta: float = 0.001,
        monitor: str = "val/wer",
        warmup_steps: int = 0,
        warmup_epochs: int = 0,
        max_blank_steps: int = 2_000,
        mode: str | None = None,
    ) -> None:
        check_count(self, "patience", patience, minimum=1)
        check_count(self, "warmup_steps", warmup_steps, minimum=0)
        check_count(self, "warmup_epochs", warmup_epochs, minimum=0)
        check_count(self, "max_blank_steps", max_blank_steps, minimum=0)
        if not isinstance(min_delta, int | float) or not min_delta >= 0:
            raise SettingError(
                f"EarlyStoppingOnWER: min_delta={min_delta!r} must be a fraction, 0 or more "
                "(0.001 is a tenth of a point)."
            )
        super().__init__(monitor, patience=patience, mode="min", check_finite=False)
        self.min_delta = min_delta  # Lightning's would be negated
        self.warmup_steps = warmup_steps
        self.warmup_epochs = warmup_epochs
        self.max_blank_steps = max_blank_steps
        self._chosen_mode = mode

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self.mode = monitored_direction(pl_module, self.monitor, self._chosen_mode)
        if self.best_score.isinf():
            self.best_score = torch.tensor(loss_sign(self.mode) * torch.inf)

    @property
    def rule(self) -> StoppingRule:
        """Made from Lightning's own attributes, which other callbacks read and rescale."""
        best = loss_sign(self.mode) * float(self.best_score)
        return StoppingRule(self.patience, self.min_delta, best, self.wait_count)

    def state_dict(self) -> dict[str, Any]:
        # No patience: a stored one would be rescaled twice, and would override a new setting.
        return {"best_score": float(self.best_score), "wait_count": self.wait_count}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = torch.tensor(state_dict["best_score"], dtype=torch.float64)
        self.wait_count = state_dict["wait_count"]

    def on_train_ready(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_exhausted(trainer)  # a stopped run must not train another epoch on resume

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_training_validation(trainer):
            self._observe(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            self._observe(trainer)

    def _observe(self, trainer: Trainer) -> None:
        rate = trainer.strategy.broadcast(monitored_value(trainer, self.monitor, self))
        is_blank = bool(trainer.callback_metrics.get("val/blank", False))
        warming_up = (
            trainer.global_step <= self.warmup_steps
            or trainer.current_epoch < self.warmup_epochs
            or (is_blank and trainer.global_step <= self.max_blank_steps)
        )
        rule, sign = self.rule, loss_sign(self.mode)
        improved = rule.observe(sign * rate, warming_up=warming_up)
        self.load_state_dict({"best_score": sign * rule.best, "wait_count": rule.misses})
        if trainer.is_global_zero:
            verdict = "improved" if improved else "did not improve"
            log.info(
                f"{self.monitor} {verdict}: best {self._best_text()}, patience {rule.misses}/"
                f"{rule.patience}{' (warming up)' if warming_up else ''}"
            )
        self._stop_if_exhausted(trainer)

    def _stop_if_exhausted(self, trainer: Trainer) -> None:
        if not self.rule.exhausted:
            return
        trainer.should_stop = True
        self.stopped_epoch = trainer.current_epoch
        self.stopping_reason = EarlyStoppingReason.PATIENCE_EXHAUSTED
        in_a_row = "1 validation" if self.wait_count == 1 else f"{self.wait_count} validations"
        self.stopping_reason_message = (
            f"{self.monitor} did not improve on {self._best_text()} in {in_a_row}."
        )

    def _best_text(self) -> str:
        return format_metric(self.monitor, float(self.best_score), decimals=2)
