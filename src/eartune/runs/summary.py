"""`summary.json`: where a run stands."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from eartune.runs.migration import FORMAT
from eartune.scoring.metrics import Direction, loss_sign

Status = Literal[
    "running", "completed", "early_stopped", "interrupted", "failed", "waiting", "pruned"
]


@dataclass
class Summary:
    """docs/reference/run-folder.md describes each field."""

    format: int = FORMAT
    status: Status = "running"
    reason: str = "Training has not ended."
    steps: int = 0
    epochs: int = 0
    monitor: str = "wer"
    schedule: dict[str, int | None] = field(default_factory=dict)
    best: dict[str, Any] | None = None
    adapter: str | None = None
    baseline: dict[str, Any] | None = None
    final: dict[str, Any] | None = None
    change: dict[str, Any] | None = None
    final_at_fitted_window: dict[str, Any] | None = None
    forgetting: dict[str, Any] | None = None
    seconds: dict[str, float] = field(
        default_factory=lambda: {"total": 0.0, "train": 0.0, "validation": 0.0}
    )
    shared: bool = False
    warnings: list[str] = field(default_factory=list)
    direction: Direction = "min"
    baseline_validation: dict[str, Any] | None = None
    branch: str | None = None
    best_trained: dict[str, Any] | None = None
    drift: dict[str, Any] | None = None

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "early_stopped")

    @property
    def is_set_aside(self) -> bool:
        """Whether its sweep has halted it between two epochs, with a checkpoint of its own."""
        return self.status in ("waiting", "pruned")

    @property
    def is_at_rest(self) -> bool:
        """Whether it left its training in good order: finished, or set aside."""
        return self.finished or self.is_set_aside

    @property
    def objective(self) -> float:
        """What a sweep minimises: the best validation's figure, or infinity if there is none."""
        return math.inf if self.best_rate is None else loss_sign(self.direction) * self.best_rate

    @property
    def stands_for_base(self) -> bool:
        """Whether no validation has beaten the base model's, so that its best is step 0."""
        return self.best is not None and self.best["step"] == 0

    @property
    def progress(self) -> float:
        """What pruning goes by: the objective of its trained weights, even while the base leads."""
        best = self.best_trained if self.stands_for_base else self.best
        return math.inf if best is None else loss_sign(self.direction) * float(best[self.monitor])

    @property
    def error_rate(self) -> Literal["wer", "cer"]:
        """The rate that `change` is in: the monitored one, or WER beside a metric of the user's."""
        return "cer" if self.monitor == "cer" else "wer"

    @property
    def best_rate(self) -> float | None:
        """The monitored figure at the best validation."""
        return None if self.best is None else self.best.get(self.monitor)
