"""The run folder: writing it safely, and reading it back without torch."""

from eartune.runs.folder import RunFolder
from eartune.runs.summary import Summary
from eartune.stored_format import FORMAT

__all__ = ["FORMAT", "RunFolder", "Summary"]
