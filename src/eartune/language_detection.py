"""Detecting the language of a corpus that states none."""

import logging
from collections.abc import Mapping
from itertools import islice
from typing import Any

import torch

from eartune.audio import SAMPLE_RATE_HZ, AudioError
from eartune.corpora import Split, fingerprint, load_clip
from eartune.errors import EartuneError
from eartune.recognizers import Listener, Recognizer
from eartune.scoring.casing import looks_turkish

log = logging.getLogger(__name__)

LANGUAGE_DETECTION_CLIPS = 8
UNDETERMINED_LANGUAGE = "und"


def detect_language(corpus_name: str, split: Split, recognizer: Listener[Any]) -> str:
    """The language that the model hears in a few clips, spread over the split."""
    spread = max(len(split.utterances) // LANGUAGE_DETECTION_CLIPS, 1)
    max_samples = int(recognizer.limits.max_seconds * SAMPLE_RATE_HZ)
    waveforms = []
    for utterance in islice(split.utterances[::spread], LANGUAGE_DETECTION_CLIPS):
        try:
            waveforms.append(load_clip(utterance)[:max_samples])
        except AudioError:
            continue  # it is listed when training meets it
    if not waveforms:
        raise EartuneError(f"No clip of {corpus_name} could be read. Run `eartune check` on it.")
    language = recognizer.detect_language(waveforms)
    if language:
        log.info(f"{corpus_name} states no language; detected {language}.")
    elif looks_turkish(utterance.text for utterance in split.utterances):
        log.info(f"{corpus_name} states no language; its letters look Turkish, so I pairs with ı.")
        language = "tr"
    return language or UNDETERMINED_LANGUAGE


class LanguageDetector:
    """Detects each of a run's corpora once, on the device that will train.

    Args:
        device: Where the model goes for the detection; None leaves it where it is.
        detected: An earlier start's `detected`, which a resume and the other ranks reuse.
    """

    def __init__(
        self, device: torch.device | None = None, detected: Mapping[str, str] | None = None
    ) -> None:
        self._device = device
        self.detected = dict(detected or {})  # by the fingerprints of the model and the clips

    def language_of(self, corpus_name: str, split: Split, recognizer: Recognizer[Any]) -> str:
        key = f"{recognizer.fingerprint}/{fingerprint(split.utterances)}"
        if key not in self.detected:
            model: torch.nn.Module = recognizer.model
            home = recognizer.model.device
            model.to(self._device or home)
            self.detected[key] = detect_language(corpus_name, split, recognizer)
            model.to(home)
        return self.detected[key]
