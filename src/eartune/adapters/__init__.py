"""What is trained, and how it is saved. The only part that knows PEFT."""

from eartune.adapters.half_precision import MergedWeights, hold_frozen_in, widen_trainable
from eartune.adapters.loading import StoredAdapter, is_adapter, merge_adapter
from eartune.adapters.methods import AdapterMethod, FullFineTuning, Lora, set_adapter_dropout
from eartune.adapters.origin import BaseModel, Origin
from eartune.adapters.scaling import ScalableAdapter
from eartune.adapters.storage import (
    adapted_model,
    borrowed_weights,
    check_trainable_weights,
    load_trainable_weights,
    save_adapter,
    trainable_weights,
    unfrozen_base_weights,
)

__all__ = [
    "AdapterMethod",
    "BaseModel",
    "FullFineTuning",
    "Lora",
    "MergedWeights",
    "Origin",
    "ScalableAdapter",
    "StoredAdapter",
    "adapted_model",
    "borrowed_weights",
    "check_trainable_weights",
    "hold_frozen_in",
    "is_adapter",
    "load_trainable_weights",
    "merge_adapter",
    "save_adapter",
    "set_adapter_dropout",
    "trainable_weights",
    "unfrozen_base_weights",
    "widen_trainable",
]
