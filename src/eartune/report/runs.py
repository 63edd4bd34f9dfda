"""Finding run folders, and loading what a comparison needs from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from eartune.errors import EartuneError
from eartune.runs import RunFolder, Summary
from eartune.runs.roles import effective_settings
from eartune.runs.settings import own_metrics
from eartune.scoring import ScoredClip


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    summary: Summary
    settings: dict[str, Any]
    provenance: dict[str, Any]

    @property
    def name(self) -> str:
        return self.folder.path.name

    @property
    def is_ranked(self) -> bool:
        return self.summary.best_rate is not None and self.summary.status != "failed"

    @cached_property
    def own_metrics(self) -> list[str]:
        return list(own_metrics(self.folder.read_config() or {}))

    @cached_property
    def best_validation(self) -> list[ScoredClip]:
        return sorted(self.folder.read_predictions("best_validation"), key=lambda clip: clip.id)

    @cached_property
    def curve(self) -> list[tuple[int, float]]:
        """The monitored rate at each validated step."""
        return self.history(f"val/{self.summary.monitor}")

    def history(self, key: str) -> list[tuple[int, float]]:
        lines = self.folder.read_metrics()
        return [(int(line["step"]), line[key]) for line in lines if line.get(key) is not None]


def load_runs(paths: Iterable[Path]) -> list[Run]:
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
    return [_load(folder) for folder in folders.values()]


def _load(folder: RunFolder) -> Run:
    return Run(
        folder,
        folder.read_summary() or Summary(),
        effective_settings(folder.read_config() or {}),
        folder.read_provenance() or {},
    )
