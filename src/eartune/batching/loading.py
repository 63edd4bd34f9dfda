"""Decoding a batch's audio when it is needed."""

import math
import signal
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from eartune.audio import SAMPLE_RATE_HZ, AudioError
from eartune.batching.augmentation import change_speed
from eartune.batching.buckets import Indices
from eartune.batching.clip_set import ClipSet
from eartune.corpora import Problem, Utterance, load_clip
from eartune.recognizers.protocol import Waveform


@dataclass(frozen=True)
class BatchPlan:
    """Everything random about a batch is settled here, so that loader workers draw nothing."""

    corpus: int
    clips: Indices
    speed: float = 1.0
    corpus_epoch: int = 0
    corpus_batch: int = 0
    corpus_batches: int = 0


@dataclass(frozen=True)
class Clip:
    utterance: Utterance
    waveform: Waveform  # empty if the audio could not be read
    label: str
    language: str


@dataclass(frozen=True)
class AudioBatch:
    corpus_name: str
    plan: BatchPlan
    clips: Sequence[Clip]
    problems: Sequence[Problem]

    @property
    def audio_seconds(self) -> float:
        return sum(len(clip.waveform) for clip in self.clips) / SAMPLE_RATE_HZ


class PlannedBatches(Dataset[AudioBatch]):
    """Training gives `max_seconds`, since a label doesn't fit the part of a clip that would."""

    def __init__(self, clip_sets: Sequence[ClipSet], max_seconds: float = math.inf) -> None:
        self._clip_sets = clip_sets
        self._max_samples = max_seconds * SAMPLE_RATE_HZ

    def __getitem__(self, plan: BatchPlan) -> AudioBatch:
        clip_set = self._clip_sets[plan.corpus]
        clips, problems = [], []
        for index in plan.clips:
            utterance = clip_set.utterances[index]
            try:
                waveform = load_clip(utterance)
                if len(waveform) > self._max_samples:
                    raise AudioError(f"{utterance.audio} is longer than the model's window")
            except AudioError as error:
                problems.append(Problem(utterance.where, str(error), usable=False))
                waveform = np.zeros(0, np.float32)
            if 0 < len(waveform) / plan.speed < self._max_samples:
                waveform = change_speed(waveform, plan.speed)
            clips.append(
                Clip(utterance, waveform, clip_set.label(utterance), clip_set.language(utterance))
            )
        return AudioBatch(clip_set.name, plan, clips, problems)


def batch_loader(
    dataset: PlannedBatches, plans: Iterable[BatchPlan], num_workers: int
) -> DataLoader[AudioBatch]:
    return DataLoader(
        dataset,
        sampler=plans,
        batch_size=None,
        num_workers=num_workers,
        worker_init_fn=_leave_signals_to_the_trainer,
        generator=torch.Generator(),  # or starting an iterator would draw from the global one
    )


def _leave_signals_to_the_trainer(_worker: Any) -> None:
    # Terminals and Slurm signal every process; a dead worker would crash the run before it saves.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
