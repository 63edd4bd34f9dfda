"""Speech models behind one base class: encode audio, then take a loss or transcribe.

The classes here are imported on first use, so that `families` can be read without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eartune.recognizers.base import BaseRecognizer
    from eartune.recognizers.ctc.wav2vec2 import CtcRecognizer
    from eartune.recognizers.whisper.recognizer import WhisperRecognizer

__all__ = ["BaseRecognizer", "CtcRecognizer", "WhisperRecognizer"]
_MODULES = dict(zip(__all__, ("base", "ctc.wav2vec2", "whisper.recognizer"), strict=True))


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
