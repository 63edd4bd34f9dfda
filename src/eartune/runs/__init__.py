"""The run folder: writing it safely, and reading it back without torch."""

from eartune.runs.folder import RunFolder
from eartune.runs.migration import FORMAT
from eartune.runs.summary import Summary

__all__ = ["FORMAT", "RunFolder", "Summary"]
