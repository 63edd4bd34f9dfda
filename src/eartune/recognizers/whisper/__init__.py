"""Whisper, with an encoder window that can be as short as each clip."""

from eartune.recognizers.whisper.recognizer import WhisperRecognizer

__all__ = ["WhisperRecognizer"]
