"""The corpora of a run, as Lightning's loaders."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import suggested_max_num_workers
from torch.utils.data import DataLoader

from eartune.batching.buckets import BatchSize, LengthBuckets, evaluation_batches
from eartune.batching.clip_set import ClipSet
from eartune.batching.conditions import ConditionShares
from eartune.batching.loading import AudioBatch, BatchPlan, PlannedBatches, batch_loader
from eartune.batching.mix import TrainingMix
from eartune.batching.timing import TimingShares
from eartune.corpora import Corpus, ModelLimits, Problem, Utterance, fingerprint, spread_evenly
from eartune.corpora.designs import Folds, check_max_hours, take_fold, within_hours
from eartune.corpora.labels import CLIPS_SHOWN
from eartune.corpora.layouts.jsonl import is_aligned
from eartune.corpora.lists import exclusion_warning
from eartune.corpora.overview import describe_reading
from eartune.corpora.shared_audio import AudioIndex
from eartune.corpora.splitting import ListedCorpus, Past, describe_overlap, settle_splits
from eartune.errors import EartuneError
from eartune.recognizers import BaseRecognizer
from eartune.runs.past import RecordedPast
from eartune.runs.training_clips import TrainingClips
from eartune.scoring import remove_tags
from eartune.training.corpus_source import CorpusSource
from eartune.training.language_detection import LanguageDetector
from eartune.training.loops import position

log = logging.getLogger(__name__)

MAX_AUTOMATIC_WORKERS = 4


class SpeechDataModule(LightningDataModule):
    """Call `load` before `fit`. `main_corpus` and each of `extra` take CorpusSource's arguments."""

    def __init__(
        self,
        name: str | None = None,
        extra: Mapping[str, Mapping[str, Any]] | None = None,
        monitor: str | None = None,
        batch_size: int = 8,
        batch_seconds: float | None = None,
        eval_batch_size: int = 16,
        num_workers: int | str = "auto",
        speeds: Sequence[float] = (0.9, 1.0, 1.1),
        timed_share: float = 0.0,
        joined_share: float = 0.0,
        silence_share: float = 0.25,
        drop_tags: bool = True,
        max_bad_share: float = 0.1,
        hold_out_seed: int = 0,
        seed: int = 0,
        cache_megabytes: float = 256,
        trust_splits: bool = False,
        silence_noise: float = 0.9,
        folds: int | str | None = None,
        fold: int | None = None,
        max_hours: float | None = None,
        noise: str | None = None,
        noise_share: float = 0.8,
        snr_db: Sequence[float] = (-5, 15),
        rooms: str | None = None,
        rooms_share: float = 0.25,
        telephone_share: float = 0.0,
        **main_corpus: Any,
    ) -> None:
        super().__init__()
        location = Path(str(main_corpus.get("root") or main_corpus.get("train") or "corpus"))
        main_name = name or (location.parent if location.is_file() else location).resolve().name
        self.sources = [_source(str(main_name), main_corpus, "data")]
        for extra_name, options in (extra or {}).items():
            self.sources.append(_source(str(extra_name), options, f"data.extra.{extra_name}"))
        names = [source.name for source in self.sources]
        if len(set(names)) < len(names):
            raise EartuneError(f"Two corpora are called {main_name}. Set data.name to another.")
        validated = [source.name for source in self.sources if source.validate]
        self.monitored_name = str(monitor or main_name)
        if self.monitored_name not in validated:
            raise EartuneError(f"data.monitor={monitor} is not one of {', '.join(validated)}.")
        if not self.sources[0].weight:
            raise EartuneError("data.weight must be above 0: an epoch is a pass over that corpus.")
        if not speeds or not all(0.5 <= speed <= 2 for speed in speeds):
            raise EartuneError(f"data.speeds={speeds} must be a list of factors from 0.5 to 2.")
        if not isinstance(cache_megabytes, int | float) or not 0 <= cache_megabytes < math.inf:
            raise EartuneError(f"data.cache_megabytes={cache_megabytes} must be 0 or more.")
        if num_workers != "auto" and (not isinstance(num_workers, int) or num_workers < 0):
            raise EartuneError(f"data.num_workers={num_workers} must be auto, or 0 or more.")
        if fold is not None and folds is None:
            raise EartuneError(f"data.fold={fold} needs data.folds, which says how many there are.")
        check_max_hours(max_hours)
        self.folds = None if folds is None else Folds(folds, hold_out_seed)
        self.fold, self.fold_count, self.max_hours = fold, 0, max_hours
        self.cache_megabytes = cache_megabytes
        self.batch_size = BatchSize(batch_size, batch_seconds)
        self.eval_batch_size = BatchSize(eval_batch_size)
        self.num_workers = num_workers
        self.speeds = speeds
        self.timing = TimingShares(timed_share, joined_share, silence_share, silence_noise)
        self.conditions = ConditionShares(
            noise, noise_share, snr_db, rooms, rooms_share, telephone_share
        )
        self.drop_tags = drop_tags
        self.max_bad_share = max_bad_share
        self.hold_out_seed = hold_out_seed
        self.trust_splits = trust_splits
        self.seed = seed
        self.train_sets: list[ClipSet] = []
        self.val_sets: list[ClipSet] = []
        self._further_val_sets: list[ClipSet] = []
        self.problems: list[Problem] = []
        self.excluded: Counter[str] = Counter()  # by split, over all corpora
        self.overlapping = 0  # training clips that were dropped, as they share held-out audio

    def read(
        self, limits: ModelLimits, past: Past | None = None, translate: bool = False
    ) -> list[Corpus]:
        """Each source's splits, as the run will use them."""
        listed = self.listed(limits, translate)
        if self.folds:
            tested = self.folds.divide(listed[0])
            listed[0], self.fold_count = take_fold(listed[0], tested, self.fold), len(tested)
        corpora = settle_splits(listed, past, self.trust_splits)
        if self.max_hours:
            corpora[0] = within_hours(corpora[0], self.max_hours, self.hold_out_seed)
        return corpora

    def listed(self, limits: ModelLimits, translate: bool = False) -> list[ListedCorpus]:
        """Each source as its files list it, before any fold is taken or any clip held out."""
        settings = limits, self.max_bad_share, self.hold_out_seed, self.trust_splits
        return [source.listed(*settings, translate) for source in self.sources]

    def load(
        self,
        recognizer: BaseRecognizer[Any],
        past: RecordedPast,
        detector: LanguageDetector,
        restyle: Callable[[ClipSet, str], ClipSet],
    ) -> None:
        """Read and check the manifests. No audio is kept.

        `restyle` takes a set of clips and its role, and returns it with the base model's style.
        """
        self._limits, self.detector = recognizer.limits, detector
        self._inherited = past.inherited  # the clips that its starting model trained on
        # If not, limit_val_batches takes the longest clips, as a stored run may have.
        self.samples_validation = past.provenance.get("samples_validation", True)
        if not recognizer.learns_timestamps:
            self.timing = replace(self.timing, timed=0.0, joined=0.0)
        self._bucket_seconds = recognizer.bucket_seconds
        labelled = []
        corpora = self.read(recognizer.limits, past, bool(recognizer.translates_into))
        for source, corpus in zip(self.sources, corpora, strict=True):
            self.overlapping += corpus.overlapping
            self.excluded.update(corpus.excluded)
            self.problems += [problem for split in corpus.splits for problem in split.problems]
            if not corpus.splits:
                log.info(f"{source.name} has only clips that are held out, so it is not used.")
                continue
            labelled.append(
                source.label(corpus, recognizer, self.drop_tags, self.detector, self.trust_splits)
            )
            if source.takes_base_style(corpus, recognizer):
                sets = labelled[-1].items()
                labelled[-1] |= {
                    role: restyle(clips, role) for role, clips in sets if role != "test"
                }
            clips = next(iter(labelled[-1].values()))
            shown = spread_evenly(clips.utterances, CLIPS_SHOWN) if corpus.train else []
            reading = describe_reading(corpus, [(clip, clips.label(clip)) for clip in shown])
            log.info("\n".join([f"Corpus {source.name}, {reading[0]}", *reading[1:]]))
            for note in corpus.notes:
                log.info(note)
        self.train_sets = [sets["train"] for sets in labelled if "train" in sets]
        self.val_sets = [sets["val"] for sets in labelled if "val" in sets]
        if not any(clips.name == self.monitored_name for clips in self.val_sets):
            raise EartuneError(
                f"{self.monitored_name} is model-labelled, so it has no clips to validate on. Set "
                "data.val, or mix it into another corpus with +data.extra.NAME.root."
            )
        self.final_split = "test" if "test" in labelled[0] else "val"
        self.final_set = labelled[0].get("test", self.val_sets[0])
        for role, clips in (("val", self.monitored_set), (self.final_split, self.final_set)):
            if not any(remove_tags(clip.text) for clip in clips.utterances):
                raise EartuneError(
                    f"The {role} clips of {clips.name} have no words in their transcripts, so they "
                    f"give no error rate. Set data.{role} to clips of speech."
                )
        for warning in self.warnings:
            log.warning(warning)
        labels = (clips.label(clip) for clips in self.train_sets for clip in clips.utterances)
        recognizer.meet_labels(chain(labels, [""] if self.timing.silence else []))

    @cached_property
    def training_clips(self) -> TrainingClips:
        """All that the run's model will have trained on, here or before."""
        own = (clip for clips in self.train_sets for clip in clips.utterances)
        return self._inherited | TrainingClips.of(own, self.conditions.digests)

    @cached_property
    def reasons_for_doubt(self) -> list[str]:
        """Why the final score is no fair test, even if it is on a test split."""
        reasons = []
        if self.trust_splits:
            held_out = [c for clips in (*self.val_sets, self.final_set) for c in clips.utterances]
            index, trained = (
                AudioIndex(held_out),
                (c for s in self.train_sets for c in s.utterances),
            )
            if any(map(index.twin_of, trained)) or any(c in self._inherited for c in held_out):
                reasons.append(
                    "With data.trust_splits, the model trained on audio that it is scored on, so "
                    "its scores are too good."
                )
        if any(map(is_aligned, self.final_set.utterances)):
            reasons.append(
                f"The {self.final_split} clips are those that `eartune align` could match, so "
                "they are easier than the rest of their recordings."
            )
        return reasons

    @property
    def warnings(self) -> list[str]:
        """What whoever reads the run's scores has to know of its clips."""
        overlap = describe_overlap(self.overlapping) if self.overlapping else None
        found = [exclusion_warning(self.excluded), overlap, *self.reasons_for_doubt]
        return [warning for warning in found if warning]

    @property
    def monitored_set(self) -> ClipSet:
        return next(s for s in self.val_sets if s.name == self.monitored_name)

    @property
    def languages(self) -> list[str]:
        return sorted({code for clips in self.train_sets for code in clips.languages.values()})

    def sizes(self) -> dict[str, dict[str, dict[str, float]]]:
        return {
            role: {
                s.name: {
                    "clips": len(s),
                    "hours": round(float(s.durations_seconds.sum()) / 3600, 3),
                }
                for s in sets
            }
            for role, sets in (("train", self.train_sets), ("val", self.val_sets))
        }

    def fingerprints(
        self, of_clips: Callable[[Sequence[Utterance]], str] = fingerprint
    ) -> dict[str, list[str]]:
        by_role = {"train": self.train_sets, "val": self.val_sets, "test": [self.final_set]}
        return {role: [of_clips(s.utterances) for s in sets] for role, sets in by_role.items()}

    def batches_per_epoch(self, ranks: int) -> int:
        return len(self.training_mix(self.train_sets, self._bucket_seconds, 0, ranks))

    def evaluation_batch_count(self, clips: ClipSet, ranks: int) -> int:
        return math.ceil(len(clips) / (self.eval_batch_size.clips * ranks))

    def training_mix(
        self, train_sets: Sequence[ClipSet], bucket_seconds: float, rank: int, ranks: int
    ) -> TrainingMix:
        for clips in train_sets:
            if len(clips) < ranks:
                raise EartuneError(
                    f"{clips.name} has {len(clips)} training clips, too few for {ranks} devices. "
                    "Lower trainer.devices."
                )
        corpora = [
            LengthBuckets(clips.durations_seconds, bucket_seconds, self.batch_size, ranks)
            for clips in train_sets
        ]
        weight_of = {source.name: source.weight for source in self.sources}
        weights = [weight_of[clips.name] for clips in train_sets]
        return TrainingMix(corpora, weights, self.seed, self.speeds, rank, self.timing)

    def train_dataloader(self) -> DataLoader[AudioBatch]:
        mix = self.training_mix(self.train_sets, self._bucket_seconds, *self._rank_and_ranks())
        if self.trainer is not None:
            # Now, since workers start fetching before Lightning tells a sampler its epoch.
            start = position(self.trainer)
            mix.start_at(start.epoch, start.batch)
        workers = self._workers()
        # A worker gets other clips each epoch, so its cache would mostly miss.
        cache_megabytes = 0 if workers else self.cache_megabytes
        dataset = PlannedBatches(self.train_sets, self._limits, cache_megabytes, self.conditions)
        return batch_loader(dataset, mix, workers, persistent=True)

    def val_dataloader(self) -> list[DataLoader[AudioBatch]]:
        clip_sets = (*self.val_sets, *self._further_val_sets)
        return [self.validation_loader(clips, persistent=True) for clips in clip_sets]

    def also_validate(self, clips: ClipSet) -> None:
        """Add a callback's own set to each validation, after the corpora's."""
        self._further_val_sets.append(clips)

    def validation_loader(
        self, clips: ClipSet, *, persistent: bool = False
    ) -> DataLoader[AudioBatch]:
        """All the clips, those first that a validation takes under `limit_val_batches`."""
        limit = self.trainer.limit_val_batches if self.trainer and self.samples_validation else None
        return self.evaluation_loader(clips, persistent=persistent, limit=limit)

    def evaluation_loader(
        self, clips: ClipSet, *, persistent: bool = False, limit: float | None = None
    ) -> DataLoader[AudioBatch]:
        batches = evaluation_batches(
            clips.durations_seconds, self.eval_batch_size, *self._rank_and_ranks(), limit
        )
        plans = [BatchPlan(corpus=0, clips=batch) for batch in batches]
        return batch_loader(PlannedBatches([clips]), plans, self._workers(), persistent=persistent)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # the recogniser moves audio as it pads it

    def _workers(self) -> int:
        """`auto` gives a GPU's spare cores to decoding audio; a CPU's steps need every core."""
        if isinstance(self.num_workers, int):
            return self.num_workers
        if not self.trainer or self.trainer.strategy.root_device.type in ("cpu", "mps"):
            return 0
        own_cores = int(os.environ.get("SLURM_CPUS_PER_TASK", 0))
        cores = own_cores or suggested_max_num_workers(self.trainer.num_devices) + 1
        return min(max(cores - 1, 1), MAX_AUTOMATIC_WORKERS)

    def _rank_and_ranks(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)


def _source(name: str, options: Any, config_key: str) -> CorpusSource:
    known = [field.name for field in fields(CorpusSource) if field.name not in ("name", "section")]
    if not isinstance(options, Mapping):
        raise EartuneError(f"{config_key}={options} must be a mapping: set {config_key}.root.")
    for key in options:
        if key not in known:
            raise EartuneError(f"{config_key}.{key} is no setting. A corpus takes {known}.")
    return CorpusSource(name, **options, section=config_key)
