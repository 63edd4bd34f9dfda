"""What is trained, and how it is saved. The only part that knows PEFT."""

from eartune.adapters.methods import AdapterMethod, FullFineTuning, Lora, set_adapter_dropout
from eartune.adapters.storage import (
    adapted_model,
    borrowed_weights,
    load_trainable_weights,
    save_adapter,
    trainable_weights,
)

__all__ = [
    "AdapterMethod",
    "FullFineTuning",
    "Lora",
    "adapted_model",
    "borrowed_weights",
    "load_trainable_weights",
    "save_adapter",
    "set_adapter_dropout",
    "trainable_weights",
]
