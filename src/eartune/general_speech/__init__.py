"""Synthetic speech in many languages, for replay and for measuring what a run has changed."""

from pathlib import Path

# Each has a folder of clips for each language.
REPLAYED_FOLDER = Path(__file__).with_name("replayed")
HELD_OUT_FOLDER = Path(__file__).with_name("held_out")
