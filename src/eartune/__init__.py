"""Fine-tune speech recognisers with adapters.

Each function takes what the command of its name takes. Importing this is quick: torch is imported
by the first call that needs it.
"""

import importlib
import warnings
from typing import TYPE_CHECKING, Any

from eartune.errors import EartuneError

if TYPE_CHECKING:
    from eartune.api.corpora import align, check, label
    from eartune.api.evaluation import evaluate
    from eartune.api.models import export, rescale, train
    from eartune.api.results import analyze, compare
    from eartune.api.splits import split
    from eartune.inference.transcriber import Transcriber

__version__ = "0.2.0"
__all__ = [
    "EartuneError",
    "Transcriber",
    "align",
    "analyze",
    "check",
    "compare",
    "evaluate",
    "export",
    "label",
    "rescale",
    "split",
    "train",
]
_MODULES = {
    "Transcriber": "eartune.inference.transcriber",
    "evaluate": "eartune.api.evaluation",
    "split": "eartune.api.splits",
    **dict.fromkeys(("align", "check", "label"), "eartune.api.corpora"),
    **dict.fromkeys(("analyze", "compare"), "eartune.api.results"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'eartune' has no attribute {name!r}")
    with warnings.catch_warnings():  # libraries add filters as they are imported
        return getattr(importlib.import_module(_MODULES.get(name, "eartune.api.models")), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
