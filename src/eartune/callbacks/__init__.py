"""Plain Lightning callbacks. All but ForgettingGuard work in any LightningModule."""

from eartune.callbacks.adapter_checkpoint import AdapterCheckpoint
from eartune.callbacks.adaptive_schedule import AdaptiveTrainScheduling
from eartune.callbacks.early_stopping import EarlyStoppingOnWER
from eartune.callbacks.events import TrainingEvents
from eartune.callbacks.forgetting_guard import ForgettingGuard
from eartune.callbacks.hooks import AnnealedValue, EventContext
from eartune.callbacks.progress import TerminalProgress

__all__ = [
    "AdapterCheckpoint",
    "AdaptiveTrainScheduling",
    "AnnealedValue",
    "EarlyStoppingOnWER",
    "EventContext",
    "ForgettingGuard",
    "TerminalProgress",
    "TrainingEvents",
]
