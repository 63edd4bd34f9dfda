"""A small synthetic corpus of radio calls; see README.md in this folder."""

from pathlib import Path

DEMO_CORPUS = Path(__file__).parent
