"""A few labels as a run would restyle them, for `eartune check` to show."""

from collections.abc import Sequence

import torch

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.corpora import Utterance, load_clip
from eartune.inference.opening import ModelSource
from eartune.scoring import make_normalizer
from eartune.scoring.restyling import restyled
from eartune.training.language_detection import UNDETERMINED_LANGUAGE


@torch.no_grad()
def restyled_examples(
    examples: Sequence[tuple[Utterance, str]], model: str, language: str | None, device: str
) -> list[tuple[Utterance, str]]:
    """Each clip with its label in the style of `model`. `language` overrides the clips' own."""
    listener = ModelSource.find(model).listen_quickly(None, device, language=language)
    max_samples = int(listener.limits.max_seconds * SAMPLE_RATE_HZ)
    waveforms = [load_clip(clip)[:max_samples] for clip, _ in examples]
    stated = [language or clip.language or listener.language for clip, _ in examples]
    detected = None if all(stated) else listener.detect_language(waveforms)
    codes = [listener.resolve_language(own or detected or UNDETERMINED_LANGUAGE) for own in stated]
    heard = listener.transcribe(listener.encode(waveforms, codes))
    normalizer, written_in = make_normalizer(), listener.translates_into
    return [
        (clip, label if own.runaway else restyled(label, own.text, normalizer, written_in or code))
        for (clip, label), own, code in zip(examples, heard, codes, strict=True)
    ]
