"""Finding run folders, and loading what a comparison needs from them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from eartune.corpora.lists import exclusion_warning
from eartune.errors import EartuneError
from eartune.report.ties import Validation
from eartune.runs import RunFolder, Summary
from eartune.runs.roles import effective_settings
from eartune.runs.settings import FOLD, own_metrics
from eartune.scoring import Normalizer, ScoredClip
from eartune.scoring.estimates import value_of
from eartune.scoring.normalizers import choose_normalizer

TRAINING_DATA = "training clips"  # stands among a run's settings, where no key explains a change
SOURCE_KEYS = ("root", "train", "folds", "fold", "max_hours")  # of data: those that do explain one
# From each of a summary's scores to the predictions that it is of.
PREDICTIONS_OF = {
    "best": "best_validation",
    "baseline_validation": "baseline_validation",
    "baseline": "baseline",
    "final": "final",
}


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    summary: Summary
    config: dict[str, Any]
    settings: dict[str, Any]
    provenance: dict[str, Any]
    # If its figures were worked out again: the predictions that they are of, and from which runs.
    clips: Mapping[str, Sequence[ScoredClip]] | None = field(default=None, repr=False)
    made_from: Sequence["StoredRun"] = field(default=(), repr=False)

    @property
    def name(self) -> str:
        path = self.folder.path
        without_fold = re.sub(r"(^|,)(data\.)?fold=\d+", "", path.name).strip(",")
        return (without_fold or path.parent.name) if self.is_pooled else path.name

    @property
    def trainings(self) -> Sequence["StoredRun"]:
        """The runs as they are stored: itself, or its folds."""
        return self.made_from or [self]

    @property
    def fold(self) -> int | None:
        return self.settings.get(FOLD)

    @property
    def is_pooled(self) -> bool:
        return self.fold is None and self.trainings[0].fold is not None

    @property
    def fold_rates(self) -> list[float]:
        """The monitored figure on each fold's own test clips."""
        clips, monitor = {clip.id: clip for clip in self.predictions("final")}, self.summary.monitor
        tested = ([clips[clip.id] for clip in run.predictions("final")] for run in self.trainings)
        return [value_of(own, monitor) for own in tested]

    @property
    def is_ranked(self) -> bool:
        return self.summary.best_rate is not None and self.summary.status != "failed"

    @property
    def exclusion_warning(self) -> str | None:
        return exclusion_warning(self.provenance.get("excluded") or {})

    @property
    def normalizer(self) -> Normalizer:
        """Its own, or the default in place of a function of the user's."""
        name = (self.summary.final or self.summary.best or {}).get("normalizer")
        return choose_normalizer(name, self.settings.get("data.drop_tags", True))

    @cached_property
    def own_metrics(self) -> list[str]:
        return list(own_metrics(self.config))

    @cached_property
    def best_validation(self) -> Validation:
        return Validation(self.summary.objective, self.predictions("best_validation"))

    @cached_property
    def validation_lines(self) -> list[dict[str, float]]:
        key = f"val/{self.summary.monitor}"
        return [line for line in self.folder.read_metrics() if line.get(key) is not None]

    def has(self, name: str) -> bool:
        """Whether it has these predictions. Only the base model's on validation may be absent."""
        if self.clips is not None:
            return name in self.clips
        is_optional = name == "baseline_validation"
        return bool(self._score_of(name)) and (
            self.folder.predictions_path(name).exists() or not is_optional
        )

    def predictions(self, name: str) -> list[ScoredClip]:
        """In order of their ids."""
        if self.clips is not None:
            return sorted(self.clips[name], key=lambda clip: clip.id)
        clips = self.folder.read_predictions(name)
        if self.summary.is_at_rest:  # or its summary may be a moment behind
            self.folder.check_clip_count(name, len(clips), self._score_of(name))
        return sorted(clips, key=lambda clip: clip.id)

    def _score_of(self, name: str) -> dict[str, Any] | None:
        scores = {own: getattr(self.summary, score) for score, own in PREDICTIONS_OF.items()}
        return scores.get(name)

    @cached_property
    def curve(self) -> list[tuple[int, float]]:
        """The monitored rate at each validated step."""
        return self.history(f"val/{self.summary.monitor}")

    def history(self, key: str) -> list[tuple[int, float]]:
        lines = self.folder.read_metrics()
        return [(int(line["step"]), line[key]) for line in lines if line.get(key) is not None]


def load_runs(paths: Iterable[Path]) -> list[StoredRun]:
    """Each path is a run folder, or holds run folders directly."""
    folders: dict[Path, RunFolder] = {}
    for path in paths:
        if not path.is_dir():
            raise EartuneError(f"{path} is no folder. Give run folders or a sweep's folder.")
        found = [RunFolder(path)]
        if not (found[0].summary_path.exists() or found[0].has_results()):
            found = [RunFolder(each) for each in sorted(path.glob("[!.]*/"))]
        for run in found:
            if not run.summary_path.exists() and run.has_results():
                raise run.missing(run.summary_path)
        summaries = [run.summary_path for run in found if run.summary_path.exists()]
        if not summaries:
            raise EartuneError(
                f"Neither {path} nor a folder in it has a summary.json. Give run folders or a "
                "sweep's folder; a run that has only just started has none yet."
            )
        folders.update((s.parent.resolve(), RunFolder(s.parent.resolve())) for s in summaries)
    runs = [_load(folder) for folder in folders.values()]
    _tell_data_apart(runs)
    return runs


def _tell_data_apart(runs: list[StoredRun]) -> None:
    """Where the same settings read other training clips, make the clips a setting."""
    known = [run for run in runs if "corpora" in run.provenance]
    versions = defaultdict(set)
    for run in known:
        sources = repr([run.settings.get(f"data.{key}") for key in SOURCE_KEYS])
        versions[sources].add(tuple(run.provenance["corpora"]["train"]))
    if any(len(fingerprints) > 1 for fingerprints in versions.values()):
        for run in known:
            fingerprints = run.provenance["corpora"]["train"]
            run.settings[TRAINING_DATA] = "+".join(each[:6] for each in fingerprints)


def _load(folder: RunFolder) -> StoredRun:
    config, summary = folder.read_config() or {}, folder.read_summary() or Summary()
    run = StoredRun(
        folder, summary, config, effective_settings(config), folder.read_provenance() or {}
    )
    if summary.finished:
        _check_whole(run)
    return run


def _check_whole(run: StoredRun) -> None:
    """Refuse a finished run that lacks a part of what it would be ranked by."""
    folder, summary = run.folder, run.summary
    if not folder.config_path.exists():
        raise folder.missing(folder.config_path)
    validated = (score["step"] for score in (summary.best, summary.best_trained) if score)
    if (step := max(validated, default=0)) and step not in dict(run.curve):
        raise EartuneError(
            f"{folder.metrics_path} is missing or cut short: it lacks the validation at step "
            f"{step}. Restore it, or leave that run out."
        )
