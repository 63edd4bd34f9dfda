"""The weights that a validation or a score decodes with, kept apart from those that train."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from eartune.adapters import MergedWeights


class ScoringWeights:
    """A snapshot of the model's present weights, with the adapter merged.

    It has a padding store of its own, so that scoring leaves nothing behind in the training.
    """

    def __init__(self, recognizer: Any, model: nn.Module, half_type: torch.dtype | None) -> None:
        self._recognizer = recognizer
        self._merged = MergedWeights(model, half_type or torch.float32)
        self._padding_store = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._swap_stores()
        try:
            with self._merged.in_use():
                yield
        finally:
            self._swap_stores()

    def _swap_stores(self) -> None:
        if getattr(self._recognizer, "caches_padding", False):
            theirs = self._recognizer.padding_store
            self._recognizer.padding_store, self._padding_store = self._padding_store, theirs
