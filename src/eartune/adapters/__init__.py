"""What is trained, and how it is saved."""

from eartune.adapters.methods import FullFineTuning, Lora

__all__ = ["FullFineTuning", "Lora"]
