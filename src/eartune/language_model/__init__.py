"""A small n-gram model of the user's domain, from plain text or an ARPA file. It needs no torch."""

from eartune.language_model.model import LanguageModel

__all__ = ["LanguageModel"]
