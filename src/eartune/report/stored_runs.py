"""Finding run folders, and loading what a comparison needs from them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from eartune.corpora.lists import exclusion_warning
from eartune.errors import EartuneError
from eartune.report.ties import Validation
from eartune.runs import RunFolder, Summary
from eartune.runs.roles import effective_settings
from eartune.runs.settings import own_metrics
from eartune.scoring import Normalizer, ScoredClip
from eartune.scoring.normalizers import choose_normalizer

TRAINING_DATA = "training clips"  # stands among a run's settings, where no key explains a change


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    summary: Summary
    config: dict[str, Any]
    settings: dict[str, Any]
    provenance: dict[str, Any]

    @property
    def name(self) -> str:
        return self.folder.path.name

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

    def predictions(self, name: str) -> list[ScoredClip]:
        return sorted(self.folder.read_predictions(name), key=lambda clip: clip.id)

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
        own = path / "summary.json"
        summaries = [own] if own.exists() else sorted(path.glob("*/summary.json"))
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
        sources = repr([run.settings.get(f"data.{key}") for key in ("root", "train")])
        versions[sources].add(tuple(run.provenance["corpora"]["train"]))
    if any(len(fingerprints) > 1 for fingerprints in versions.values()):
        for run in known:
            fingerprints = run.provenance["corpora"]["train"]
            run.settings[TRAINING_DATA] = "+".join(each[:6] for each in fingerprints)


def _load(folder: RunFolder) -> StoredRun:
    config, summary = folder.read_config() or {}, folder.read_summary() or Summary()
    return StoredRun(
        folder, summary, config, effective_settings(config), folder.read_provenance() or {}
    )
