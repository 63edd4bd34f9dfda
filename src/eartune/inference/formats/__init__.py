"""The formats that a model is exported in, each with the tool that runs it."""

from eartune.inference.formats.base import ExportFormat
from eartune.inference.formats.ct2 import Ct2Format
from eartune.inference.formats.ggml import GgmlFormat
from eartune.inference.formats.hf import HfFormat

__all__ = ["FORMATS", "WHISPER_FORMATS", "ExportFormat"]

# Those that only Whisper has, and that eartune opens with their own tools.
WHISPER_FORMATS = (Ct2Format(), GgmlFormat())
FORMATS: dict[str, ExportFormat] = {each.name: each for each in (HfFormat(), *WHISPER_FORMATS)}
