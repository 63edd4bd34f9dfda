"""Finding the clips whose transcripts don't fit their audio.

A model mishears hard speech as badly as it "mishears" a wrong transcript, so comparing texts tells
little. But a right transcript is far likelier given its own audio than given that audio backwards,
or only a part of it. One that is unrelated is not, nor is one that is cut short.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.console import ShowProgress
from eartune.corpora import Split, load_clip
from eartune.corpora.labels import is_all_capitals
from eartune.inference.corpus_scoring import label_split
from eartune.labelling.typed_text import comparable
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.protocol import Waveform
from eartune.report.suspects import Suspect
from eartune.scoring import make_normalizer, remove_tags
from eartune.scoring.writing import lower_case, sentence_case
from eartune.training.evaluation import decode_clips

BATCH_CLIPS = 16
PARTS = ((0.0, 0.45), (0.0, 0.65), (0.45, 1.0))  # of a clip, from and to
# Each is the ratio of losses that parts right transcripts from wrong ones, on validation clips.
BACKWARDS_RATIO, PART_RATIO = 0.9, 1.07
MIN_HEARD_RATIO = 1.1  # of the letters heard to those typed, for a label to have been cut short
LEAST_LOSS = 0.5  # in nats; added to each, so that two tiny ones make no large ratio


def rank_suspects(
    recognizer: BaseRecognizer[Any],
    splits: Sequence[Split],
    forced_language: str | None,
    progress: ShowProgress,
) -> list[Suspect]:
    """Every clip, the worst fit first."""
    suspects: list[Suspect] = []
    for split in splits:
        if split.utterances:
            suspects += _suspects_in(split, recognizer, forced_language, progress)
    return sorted(suspects, key=lambda suspect: -suspect.score)


@torch.no_grad()
def misfit(
    recognizer: BaseRecognizer[Any], audio: Waveform, label: str, heard: str, language: str
) -> float:
    """From 0 to 1. It is above 0.5 if the label fits spoilt audio about as well as its own."""

    def loss(samples: Waveform) -> float:
        found = recognizer.loss(recognizer.encode([samples], [language]), [label])
        # With no token counted, the label could not be said in so little time.
        return float(found.total) + LEAST_LOSS if found.tokens or not label else math.inf

    if math.isinf(whole := loss(audio)):
        return 1.0
    # A part may hold all of a right label too, if the rest of the clip is silence.
    may_be_cut = len(comparable(heard)) > MIN_HEARD_RATIO * len(comparable(label))
    parts = (audio[int(a * len(audio)) : int(b * len(audio))] for a, b in PARTS if may_be_cut)
    bounds = [BACKWARDS_RATIO * loss(audio[::-1].copy()), *(PART_RATIO * loss(p) for p in parts)]
    return whole / (whole + min(bounds))


def _suspects_in(
    split: Split,
    recognizer: BaseRecognizer[Any],
    forced_language: str | None,
    progress: ShowProgress,
) -> Iterator[Suspect]:
    clips = label_split(split, recognizer, forced_language)
    title = f"{split.name}: listening"
    decoded = decode_clips(recognizer, clips, make_normalizer(), BATCH_CLIPS, progress, title)
    heard = {prediction.id: prediction.hypothesis for prediction in decoded.predictions}
    recase = sentence_case if recognizer.prefers_sentence_case else lower_case
    is_recased = is_all_capitals(split.utterances) or not recognizer.prefers_sentence_case
    max_samples = int(recognizer.limits.max_seconds * SAMPLE_RATE_HZ)
    for done, clip in enumerate(split.utterances):
        progress(f"{split.name}: weighing transcripts", done, len(clips))
        text, language, score = remove_tags(clip.text), clips.language(clip), 0.0
        if comparable(text) != comparable(remove_tags(heard[clip.id])):
            label = recase(text, clips.text_language(clip)) if is_recased else text
            audio = load_clip(clip)[:max_samples]
            score = misfit(recognizer, audio, label, heard[clip.id], language)
        yield Suspect(split.name, clip, heard[clip.id], round(score, 3))
