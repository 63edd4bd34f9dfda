"""The run folder: writing it safely, and reading it back without torch."""

from eartune.runs.folder import RunFolder
from eartune.runs.summary import FORMAT, Summary

__all__ = ["FORMAT", "RunFolder", "Summary"]
