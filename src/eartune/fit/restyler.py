"""Restyling a corpus's labels before training, by what the base model hears in each clip."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from lightning.pytorch import Trainer

from eartune.batching.clip_set import ClipSet
from eartune.corpora import Utterance, fingerprint
from eartune.fit.baseline_cache import BaselineCache
from eartune.recognizers import BaseRecognizer
from eartune.scoring import Normalizer
from eartune.scoring.restyling import restyled
from eartune.training.datamodule import SpeechDataModule
from eartune.training.evaluation import ScoringWeights, decode_clips

log = logging.getLogger(__name__)

CLIPS_PER_CACHE_ENTRY = 256  # so that a job which is killed keeps most of what it has decoded


class Restyler:
    """Gives sets of clips their restyled labels.

    Args:
        recognizer: The base model, with no adapter yet.
        normalizer: The run's, to which restyling changes no label.
        trainer: Whose device and precision the model decodes in.
        batch_size: Of that decoding.
        model_settings: The model's config, which is part of what its cached transcripts are for.
        stored: An earlier start's `restyled_lines`. A run keeps the labels that it began with.
    """

    def __init__(
        self,
        recognizer: BaseRecognizer[Any],
        normalizer: Normalizer,
        trainer: Trainer,
        batch_size: int,
        model_settings: Mapping[str, Any],
        stored: Iterable[Mapping[str, str]] = (),
    ) -> None:
        self._recognizer, self._normalizer = recognizer, normalizer
        self._trainer, self._batch_size = trainer, batch_size
        self._device = trainer.strategy.root_device
        self._settings = "restyle", model_settings, trainer.precision, self._device.type
        self._stored = {(line["set"], line["id"]): line["label"] for line in stored}

    def __call__(self, clips: ClipSet, role: str) -> ClipSet:
        if self._normalizer("A, b.") != self._normalizer("a b"):
            log.info(
                f"The {self._normalizer.name} normaliser counts capitals or punctuation, so the "
                f"{role} labels of {clips.name} stay as they are."
            )
            return clips
        key = fingerprint(clips.utterances)
        if all((key, clip.id) in self._stored for clip in clips.utterances):
            labels = {clip.id: self._stored[key, clip.id] for clip in clips.utterances}
        else:
            heard = self._transcripts(clips, role)
            labels = {c.id: self._label(clips, c, heard[c.id]) for c in clips.utterances}
        return replace(clips, restyled=labels)

    def _label(self, clips: ClipSet, clip: Utterance, heard: str) -> str:
        plain, limits = clips.label(clip), self._recognizer.limits
        styled = restyled(plain, heard, self._normalizer, clips.text_language(clip))
        return styled if limits.count_tokens(styled) <= limits.max_tokens else plain

    def _transcripts(self, clips: ClipSet, role: str) -> dict[str, str]:
        """By id. One on which the model looped is empty."""
        transcripts = {}
        by_length = sorted(clips.utterances, key=lambda clip: -clip.duration)
        recognizer = self._recognizer
        half_type = recognizer.half_type_under(self._trainer.precision)
        with (
            recognizer.visiting(self._device),
            ScoringWeights(recognizer, recognizer.model, half_type).in_use(),
        ):
            for first in range(0, len(clips), CLIPS_PER_CACHE_ENTRY):
                part = replace(clips, utterances=by_length[first : first + CLIPS_PER_CACHE_ENTRY])
                cache = BaselineCache(self._recognizer, part, self._settings)
                if not (evaluation := cache.read(self._normalizer)):
                    log.info(
                        f"Restyling {clips.name}, {role}: the base model hears clips {first + 1} "
                        f"to {first + len(part)} of {len(clips)}."
                    )
                    evaluation = decode_clips(recognizer, part, self._normalizer, self._batch_size)
                    if not evaluation.problems:
                        cache.write(evaluation)
                for clip in evaluation.predictions:
                    transcripts[clip.id] = "" if clip.runaway else clip.hypothesis
        return transcripts


def restyled_lines(data: SpeechDataModule) -> Iterator[dict[str, str]]:
    """The lines of a run's `labels.jsonl`."""
    for role, sets in (("train", data.train_sets), ("val", data.val_sets)):
        for clips in filter(lambda clips: clips.restyled, sets):
            place = {"corpus": clips.name, "split": role, "set": fingerprint(clips.utterances)}
            for clip_id, label in clips.restyled.items():
                yield {**place, "id": clip_id, "label": label}
