"""Decoding a batch's audio when it is needed."""

import mmap
import os
import signal
import threading
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from eartune.audio.decoding import SAMPLE_RATE_HZ, AudioError
from eartune.batching import timing
from eartune.batching.augmentation import change_speed
from eartune.batching.buckets import Indices
from eartune.batching.clip_set import Clip, ClipSet
from eartune.batching.conditions import ConditionShares
from eartune.batching.timing import Style
from eartune.corpora import ModelLimits, Problem, Utterance, load_clip
from eartune.corpora.records import NO_LIMITS
from eartune.errors import EartuneError
from eartune.recognizers.protocol import Waveform

BYTES_PER_MEGABYTE = 1_000_000


@dataclass(frozen=True)
class BatchPlan:
    """Everything random about a batch follows from this, so any loader worker makes the same."""

    corpus: int
    clips: Indices
    speed: float = 1.0
    corpus_epoch: int = 0
    corpus_batch: int = 0
    corpus_batches: int = 0
    style: Style = Style.PLAIN
    with_silence: bool = False
    noise_seed: int | None = None  # with one, that clip is a noise instead
    conditions_seed: int = 0


@dataclass(frozen=True)
class AudioBatch:
    corpus_name: str
    plan: BatchPlan
    clips: Sequence[Clip]
    problems: Sequence[Problem]
    full_window: bool = False
    replayed: Sequence[Clip] = ()  # general speech that shares the pass, but not its loss

    @property
    def audio_seconds(self) -> float:
        return sum(clip.seconds for clip in self.clips)


class PlannedBatches(Dataset[AudioBatch]):
    """Loads a batch's audio. With `limits` it skips long clips: cropping would break a label."""

    def __init__(
        self,
        clip_sets: Sequence[ClipSet],
        limits: ModelLimits = NO_LIMITS,
        cache_megabytes: float = 0,
        conditions: ConditionShares | None = None,
    ) -> None:
        self._conditions = conditions
        self._audio = AudioCache(cache_megabytes)
        self._clip_sets = clip_sets
        self._limits = limits

    def __getitem__(self, plan: BatchPlan) -> AudioBatch:
        problems: list[Problem] = []
        if plan.style.is_joined:
            clips = timing.join_clips(self._passages(plan, problems), self._limits)
        else:
            clips = [self._load(plan, index, problems) for index in plan.clips]
        if plan.style is Style.TIMED:
            timed = zip(map(timing.with_timestamps, clips), clips, strict=True)
            clips = [new if timing.fits(new, self._limits) else old for new, old in timed]
        if plan.style is Style.JOINED_UNTIMED:
            clips = [timing.without_timestamps(clip) for clip in clips]
        if self._conditions:
            random = np.random.default_rng([plan.conditions_seed, 1])
            for row, clip in enumerate(clips):
                heard = self._conditions.draw(random).apply(clip.waveform, random)
                clips[row] = replace(clip, waveform=heard)
        if plan.with_silence:
            clips.append(timing.silence_like(clips[-1], plan.noise_seed))
        clip_set = self._clip_sets[plan.corpus]
        return AudioBatch(clip_set.name, plan, clips, problems, clip_set.full_window)

    def _passages(self, plan: BatchPlan, problems: list[Problem]) -> list[Clip]:
        """Load as many clips as planned. A segment's followers take the places of later ones."""
        following = self._clip_sets[plan.corpus].following
        passages, remaining = [], len(plan.clips)
        for index in plan.clips:
            passage = timing.with_timestamps(self._load(plan, index, problems))
            while (remaining := remaining - 1) and index in following and passage.seconds:
                index, gap_seconds = following[index]
                clip = timing.with_timestamps(self._load(plan, index, problems))
                longer = timing.append(passage, clip, gap_seconds / plan.speed)
                if not (clip.seconds and timing.fits(longer, self._limits)):
                    break
                passage = longer
            passages.append(passage)
            if not remaining:
                break
        return passages

    def _load(self, plan: BatchPlan, index: int, problems: list[Problem]) -> Clip:
        clip_set = self._clip_sets[plan.corpus]
        utterance = clip_set.utterances[index]
        max_samples = self._limits.max_seconds * SAMPLE_RATE_HZ
        try:
            waveform = self._audio.load(utterance)
            if len(waveform) > max_samples:
                raise AudioError(f"{utterance.audio} is longer than the model's window")
        except AudioError as error:
            if clip_set.is_scored:
                raise EartuneError(
                    f"{utterance.where} can no longer be read, so no score would be right "
                    f"({error}). Restore it, and run the same command again."
                ) from None
            problems.append(Problem(utterance.where, str(error), usable=False))
            waveform = np.zeros(0, np.float32)
        if clip_set.condition:  # drawn by the clip's id, so that every model hears the same
            seed = zlib.crc32(utterance.id.encode(errors="replace"))
            waveform = clip_set.condition.apply(waveform, np.random.default_rng(seed))
        if 0 < len(waveform) / plan.speed < max_samples:
            waveform = change_speed(waveform, plan.speed)
        return Clip(utterance, waveform, clip_set.label(utterance), clip_set.language(utterance))


def batch_loader(
    dataset: PlannedBatches, plans: Iterable[BatchPlan], num_workers: int, persistent: bool = False
) -> DataLoader[AudioBatch]:
    """`persistent` keeps the workers from one pass over `plans` to the next."""
    return DataLoader(
        dataset,
        sampler=plans,
        batch_size=None,
        num_workers=num_workers,
        persistent_workers=persistent and num_workers > 0,
        worker_init_fn=_leave_signals_to_the_trainer,
        generator=torch.Generator(),  # or starting an iterator would draw from the global one
    )


def _leave_signals_to_the_trainer(_worker: Any) -> None:
    # Terminals and Slurm signal every process; a dead worker would crash the run before it saves.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_when_terminated_by, args=[os.getppid()], daemon=True).start()


def _exit_when_terminated_by(parent_pid: int) -> None:
    """An exiting trainer ends its workers with SIGTERM. A killed one only leaves them orphans."""
    while os.getppid() == parent_pid:
        received = signal.sigtimedwait([signal.SIGTERM], 1)
        if received and received.si_pid == parent_pid:
            break
    os._exit(0)


class AudioCache:
    """Keeps the first clips that fit. Each epoch reads a clip once, so evicting gains nothing."""

    def __init__(self, megabytes: float = 0) -> None:
        samples = int(megabytes * BYTES_PER_MEGABYTE) // np.float32().itemsize
        try:
            # Off the heap, where lasting clips would split the space that a step's tensors reuse.
            memory = mmap.mmap(-1, samples * np.float32().itemsize) if samples else b""
        except (OSError, OverflowError) as error:
            raise EartuneError(
                f"data.cache_megabytes={megabytes} is more than this machine has. Lower it."
            ) from error
        self._free: Waveform = np.frombuffer(memory, np.float32)
        self._kept: dict[Utterance, Waveform] = {}

    def load(self, utterance: Utterance) -> Waveform:
        if utterance in self._kept:
            return self._kept[utterance].copy()
        waveform = load_clip(utterance)
        if len(waveform) <= len(self._free):
            self._kept[utterance], self._free = np.split(self._free, [len(waveform)])
            self._kept[utterance][:] = waveform
        return waveform
