"""Speech models behind one small protocol: encode audio, then take a loss or transcribe."""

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
