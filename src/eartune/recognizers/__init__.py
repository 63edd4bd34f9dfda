"""Speech models behind one small protocol: encode audio, then take a loss or transcribe."""

from eartune.recognizers.protocol import Recognizer, TokenLoss, Transcript
from eartune.recognizers.whisper import WhisperRecognizer

__all__ = ["Recognizer", "TokenLoss", "Transcript", "WhisperRecognizer"]
