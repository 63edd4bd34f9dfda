"""Fine-tune speech recognisers with adapters."""

__version__ = "0.1.0"
