"""Whisper, with an encoder window that can be as short as each clip."""
