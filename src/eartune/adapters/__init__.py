"""What is trained, and how it is saved. The only part that knows PEFT."""

from eartune.adapters.methods import FullFineTuning, Lora

__all__ = ["FullFineTuning", "Lora"]
