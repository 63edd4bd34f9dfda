"""Speech models behind one small protocol: encode audio, then take a loss or transcribe.

The names here are imported on first use, so that `families` can be read without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eartune.recognizers.base import BaseRecognizer
    from eartune.recognizers.ctc import CtcRecognizer
    from eartune.recognizers.protocol import (
        Listener,
        Recognizer,
        Segment,
        TokenLoss,
        Transcript,
        Word,
        WordedSegment,
        WordListener,
    )
    from eartune.recognizers.whisper import WhisperRecognizer

__all__ = [
    "BaseRecognizer",
    "CtcRecognizer",
    "Listener",
    "Recognizer",
    "Segment",
    "TokenLoss",
    "Transcript",
    "WhisperRecognizer",
    "Word",
    "WordListener",
    "WordedSegment",
]
_MODULES = {"BaseRecognizer": "base", "CtcRecognizer": "ctc", "WhisperRecognizer": "whisper"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'protocol')}"), name)
