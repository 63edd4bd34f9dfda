"""Using a model: opening it wherever it is kept, then transcribing, scoring or exporting."""

from eartune.inference.transcriber import Transcriber

__all__ = ["Transcriber"]
