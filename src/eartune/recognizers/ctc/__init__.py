"""Models that write one token or a blank for each frame. `base` has all that they share."""

from eartune.recognizers.ctc.wav2vec2 import CtcRecognizer

__all__ = ["CtcRecognizer"]
