"""The files of one run. Nothing in them depends on where the folder is."""

import copy
import errno
import fcntl
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import yaml

from eartune.errors import EartuneError, damaged
from eartune.runs.atomic import write_json, write_lines, write_text
from eartune.runs.migration import (
    FORMAT,
    are_format_1_predictions,
    check_format,
    migrate_config,
    migrate_predictions,
    migrate_provenance,
    migrate_summary,
    read_stored_json,
)
from eartune.runs.roles import changed_settings
from eartune.runs.summary import Summary
from eartune.scoring import ScoredClip

RESERVE_BYTES = 64 * 1024
SWEEP_FILE = "multirun.yaml"  # marks the folder that holds a sweep's runs

# Parsing is slow, and a sweep reads each cell's config many times.
_parse_yaml = functools.lru_cache(maxsize=256)(yaml.safe_load)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.summary_path = self.path / "summary.json"
        self.metrics_path = self.path / "metrics.jsonl"
        self.provenance_path = self.path / "provenance.json"
        self.problems_path = self.path / "problems.jsonl"
        self.labels_path = self.path / "labels.jsonl"
        self.checkpoint_path = self.path / "resume.ckpt"
        self.adapters_path = self.path / "adapters"
        self.config_path = self.path / ".hydra" / "config.yaml"
        self.overrides_path = self.path / ".hydra" / "overrides.yaml"
        self.log_path = self.path / "train.log"
        self._reserve_path = self.path / ".reserve"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunFolder) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops this lock when its process dies, and loader workers don't inherit it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                # Any other error means a file system without locks, which must not stop a run.
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise FolderInUseError(
                        f"Another process is training in {self.path}. Wait for it, or set "
                        "hydra.run.dir to another folder."
                    ) from None
            yield

    def read_summary(self) -> Summary | None:
        if not self.summary_path.exists():
            return None
        stored = migrate_summary(read_stored_json(self.summary_path), self._recounted)
        return Summary(**{f.name: stored[f.name] for f in fields(Summary) if f.name in stored})

    def write_summary(self, summary: Summary) -> None:
        """While the run goes on, some space is held back so that a full disk can be reported."""
        if summary.status != "running":
            self._reserve_path.unlink(missing_ok=True)
        write_json(self.summary_path, asdict(summary))
        if summary.status == "running" and not self._reserve_path.exists():
            self._reserve_path.write_bytes(os.urandom(RESERVE_BYTES))  # random: incompressible

    def finished_with(self, config: Mapping[str, Any]) -> Summary | None:
        """The summary, if this very config has been run to its end here."""
        summary, stored = self.read_summary(), self.read_config()
        if not (summary and summary.finished and stored):
            return None
        return None if changed_settings(stored, config) else summary

    def lost_results(self) -> list[Path]:
        """What a finished run's folder no longer holds, though its checkpoint can rebuild it."""
        summary = self.read_summary()
        if not (summary and summary.finished and self.checkpoint_path.exists()):
            return []
        names = ["baseline", "final", *(["best_validation"] if summary.best else [])]
        lost = [path for path in map(self.predictions_path, names) if not path.exists()]
        adapter = self.path / str(summary.adapter)
        is_whole = any(adapter.glob("*.safetensors")) and any(adapter.glob("*config.json"))
        return lost if is_whole else [adapter, *lost]

    def missing(self, path: Path) -> EartuneError:
        """The error for one of the run's own files that is gone."""
        if self.checkpoint_path.exists():
            return EartuneError(
                f"{path} is missing. To rebuild it from resume.ckpt, run the same training "
                "command into the same folder."
            )
        return EartuneError(f"{path} is missing. Restore it, or train into a new folder.")

    def refuse_if_foreign(self) -> None:
        """A run would replace the files of another program that has used the same names."""
        names = [self.summary_path, self.metrics_path, self.provenance_path, self.problems_path]
        names += [self.labels_path, self.checkpoint_path, self.adapters_path, self.config_path]
        present = [path for path in (*names, self.path / "predictions") if os.path.lexists(path)]
        if present and not self.was_written_by_eartune():
            raise EartuneError(
                f"{self.path} is no eartune run, and a run would replace its own "
                f"{', '.join(str(path.relative_to(self.path)) for path in present)}. "
                "Set hydra.run.dir to a new or empty folder."
            )

    def was_written_by_eartune(self) -> bool:
        """By any one of its files, so that a run with a damaged file is told as that."""
        marks = {
            self.config_path: b"_target_: eartune.",
            self.provenance_path: b'"eartune"',
            self.summary_path: b'"final_at_fitted_window"',
        }
        return any(path.is_file() and mark in path.read_bytes() for path, mark in marks.items())

    def has_results(self) -> bool:
        """Whether a run has left more here than it does before its first summary."""
        results = self.checkpoint_path, self.adapters_path, self.path / "predictions"
        return any(path.exists() for path in results) and self.was_written_by_eartune()

    def has_begun(self) -> bool:
        """Whether training got as far as its loop here, unlike a start that was refused."""
        summary = self.read_summary()
        return self.checkpoint_path.exists() or bool(summary and summary.schedule)

    def read_provenance(self) -> dict[str, Any] | None:
        if not self.provenance_path.exists():
            return None
        stored = read_stored_json(self.provenance_path)
        if stored["format"] == FORMAT:
            return stored
        return migrate_provenance(stored, self.read_config() or {}, self.read_problems())

    def write_provenance(self, provenance: Mapping[str, Any]) -> None:
        write_json(self.provenance_path, {"format": FORMAT, **provenance})

    def read_config(self) -> dict[str, Any] | None:
        """The config of the latest start, with interpolations resolved."""
        if not self.config_path.exists():
            return None
        text = self.config_path.read_bytes()
        # In a comment, so that the file stays a config that Hydra can use.
        stated = re.match(rb"# format (\d+)\n", text)
        stored_format = int(stated[1]) if stated else 1
        check_format({"format": stored_format}, self.config_path)
        try:
            return migrate_config(dict(copy.deepcopy(_parse_yaml(text))), stored_format)
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise damaged(self.config_path, error) from error

    def read_overrides(self) -> list[str]:
        if not self.overrides_path.exists():
            return []
        try:
            return [str(item) for item in yaml.safe_load(self.overrides_path.read_bytes())]
        except (yaml.YAMLError, TypeError) as error:
            raise damaged(self.overrides_path, error) from error

    def write_config(self, config: Mapping[str, Any], overrides: Iterable[str]) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_text(self.config_path, f"# format {FORMAT}\n{text}")
        write_text(self.overrides_path, yaml.safe_dump(list(overrides), allow_unicode=True))

    def read_metrics(self) -> list[dict[str, float]]:
        return _read_lines(self.metrics_path) if self.metrics_path.exists() else []

    def append_metrics(self, line: Mapping[str, float | None]) -> None:
        with self.metrics_path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def settle_metrics(self) -> int:
        """Flush the metrics to disk, and return their size in bytes for `cut_metrics`."""
        with self.metrics_path.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def cut_metrics(self, size_bytes: int) -> None:
        with self.metrics_path.open("ab") as file:
            file.truncate(min(size_bytes, file.tell()))

    def predictions_path(self, name: str) -> Path:
        """`name` is one such as `baseline`, `final` or `best_validation`."""
        return self.path / "predictions" / f"{name}.jsonl"

    def read_prediction_lines(self, name: str) -> list[dict[str, Any]]:
        if not (path := self.predictions_path(name)).exists():
            raise self.missing(path)
        return self.migrated(_read_lines(path))

    def check_clip_count(self, name: str, clips: int, score: Mapping[str, Any] | None) -> None:
        """Refuse predictions that have fewer clips or more than the summary's score of them."""
        if score and clips != score["utterances"]:
            cause = ValueError(f"it has {clips:,} of its {score['utterances']:,} clips")
            raise damaged(self.predictions_path(name), cause)

    def migrated(self, predictions: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Any of this run's stored predictions, as today's release would have written them."""
        if not are_format_1_predictions(predictions):
            return predictions
        config, provenance = self.read_config() or {}, self.read_provenance() or {}
        return migrate_predictions(predictions, config, provenance)

    def read_predictions(self, name: str) -> list[ScoredClip]:
        return list(map(ScoredClip.from_json, self.read_prediction_lines(name)))

    def read_audio_places(self, name: str) -> dict[str, tuple[str, float, float]]:
        """Each predicted clip's file, start and duration, by its id."""
        lines = _read_lines(self.predictions_path(name))
        return {line["id"]: (line["audio"], line["start"], line["duration"]) for line in lines}

    def write_predictions(self, name: str, lines: Iterable[Mapping[str, Any]]) -> None:
        write_lines(self.predictions_path(name), lines)

    def rung_path(self, epochs: int) -> Path:
        """What a halving sweep saw of the run after so many epochs."""
        return self.path / "rungs" / f"epoch-{epochs}.json"

    def read_problems(self) -> list[dict[str, Any]]:
        return _read_lines(self.problems_path) if self.problems_path.exists() else []

    def write_problems(self, problems: Iterable[Mapping[str, Any]]) -> None:
        write_lines(self.problems_path, problems)

    def read_labels(self) -> list[dict[str, Any]]:
        """The restyled labels that the run trains and validates on."""
        return _read_lines(self.labels_path) if self.labels_path.exists() else []

    def write_labels(self, lines: Sequence[Mapping[str, Any]]) -> None:
        if lines:
            write_lines(self.labels_path, lines)
        else:
            self.labels_path.unlink(missing_ok=True)

    def _recounted(self, name: str) -> tuple[list[ScoredClip], bool]:
        """Those predictions, if the folder has them, and whether migrating changed any count."""
        path = self.predictions_path(name)
        stored = _read_lines(path) if path.exists() else []
        lines = self.migrated(stored)
        has_changed = any(new | old != new for old, new in zip(stored, lines, strict=True))
        return list(map(ScoredClip.from_json, lines)), has_changed


class FolderInUseError(EartuneError):
    """The folder is another process's, so not even this failure may be written into it."""


def _read_lines(path: Path) -> list[dict[str, Any]]:
    # What follows the last newline is a line that a kill cut short, or nothing.
    lines = path.read_bytes().split(b"\n")[:-1]
    try:
        return [json.loads(line) for line in lines]
    except ValueError as error:
        raise damaged(path, error) from error
