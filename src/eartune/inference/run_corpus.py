"""Reading a corpus for a run's evaluation as the run itself read it, and telling seen clips."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from eartune.corpora import ReadOptions, Split, Utterance, fingerprint, prepare_evaluation
from eartune.corpora.discovery import find_splits
from eartune.corpora.exclusion import exclusion_warning
from eartune.errors import EartuneError
from eartune.runs import RunFolder
from eartune.runs.training_clips import count_marked, marks_of, read_training_marks

log = logging.getLogger(__name__)


def read_for_evaluation(
    corpus: str, split: str | None, given: ReadOptions, run: RunFolder | None
) -> tuple[Split, str | None]:
    """The clips to score, and the language to force on them, if there is one.

    The run's own corpus, wherever it now is, is read with the run's settings. If the run held out
    its validation clips, they are the `val` split.
    """
    if run is None:
        return prepare_evaluation(corpus, split, given), given.language
    data = (run.read_config() or {}).get("data") or {}
    options, own = _with_runs_settings(given, data), None
    try:
        own = _prepare(corpus, split, options, run)
    except EartuneError:
        if options == given:
            raise
    if own and (options == given or _is_runs_corpus(corpus, own, run, data)):
        return _without_runs_exclusions(own, run), options.language
    try:
        return _prepare(corpus, split, given, run), given.language
    except EartuneError:
        if own is None:
            raise
        log.info("The corpus is read with the run's settings, since it can't be without them.")
        return own, given.language


def warn_of_training_clips(clips: Split, run: RunFolder | None) -> int:
    """Say how many of the clips the run has trained on, if any, and return that count."""
    marks = run and (read_training_marks(run) or _marks_from_corpus(run))
    if seen := count_marked(clips.utterances, marks or set()):
        log.warning(
            f"The run trained on {seen:,} of these {len(clips.utterances):,} clips, so the score "
            "flatters it. Evaluate on other clips to see how it does on new speech."
        )
    return seen


def _with_runs_settings(given: ReadOptions, data: Mapping[str, Any]) -> ReadOptions:
    """What the user gave comes first. A run folder is data, so it never allows commands."""
    stored = replace(ReadOptions.of_settings(data), allow_commands=False)
    if stored.audio_root and not Path(stored.audio_root).expanduser().is_dir():
        stored = replace(stored, audio_root=None)
    names = {field.name for field in fields(ReadOptions)} - {"columns", "log"}
    unset = {name: getattr(stored, name) for name in names if not getattr(given, name)}
    columns = {**(stored.columns or {}), **(given.columns or {})}
    return replace(given, columns=columns or given.columns, **unset)


def _prepare(corpus: str, split: str | None, options: ReadOptions, run: RunFolder) -> Split:
    found, _ = find_splits(Path(corpus).expanduser(), options)
    may_hold_out = "train" in found and "val" not in found
    if may_hold_out and (split == "val" or (split is None and "test" not in found)):
        everything = prepare_evaluation(corpus, "train", options)
        if held_out := _held_out(everything, run):
            log.info(f"Scoring the {len(held_out.utterances):,} clips that the run held out.")
            return held_out
        if split is None:
            return everything
    return prepare_evaluation(corpus, split, options)


def _held_out(clips: Split, run: RunFolder) -> Split | None:
    """The run's validation clips, if they are all among these and there are others too."""
    final = (summary := run.read_summary()) and summary.final
    with suppress(EartuneError):  # it has no predictions
        name = "final" if final and final["split"] == "val" else "best_validation"
        own = _scored_among(clips, run, name)
        if 0 < len(own) < len(clips.utterances):
            return replace(clips, name="val", utterances=own)
    return None


def _without_runs_exclusions(clips: Split, run: RunFolder) -> Split:
    """The clips of the run's `final`, if it left some of this split out."""
    final = (summary := run.read_summary()) and summary.final
    warning = exclusion_warning((run.read_provenance() or {}).get("excluded") or {})
    if not (warning and final and final["split"] == clips.name):
        return clips
    if not (own := _scored_among(clips, run, "final")):
        return clips
    log.warning(f"Scoring the clips that the run did: {warning}")
    return replace(clips, utterances=own)


def _scored_among(clips: Split, run: RunFolder, predictions: str) -> list[Utterance]:
    """The clips of those predictions of the run; none unless all of them are here."""
    scored = {(clip.id, clip.reference) for clip in run.read_predictions(predictions)}
    own = [clip for clip in clips.utterances if (clip.id, clip.text) in scored]
    return own if len(own) == len(scored) else []


def _is_runs_corpus(corpus: str, clips: Split, run: RunFolder, data: Mapping[str, Any]) -> bool:
    paths = (data.get(key) for key in ("root", "train", "val", "test"))
    if _real(corpus) in (_real(str(path)) for path in paths if path):
        return True
    known = (run.read_provenance() or {}).get("corpora", {})
    return any(fingerprint(clips.utterances) in each for each in known.values())


def _marks_from_corpus(run: RunFolder) -> set[str]:
    """For a run that kept no marks: from its training corpus, if that is still where it was."""
    data = (run.read_config() or {}).get("data") or {}
    with suppress(EartuneError):
        options = _with_runs_settings(ReadOptions(), data)
        train = prepare_evaluation(str(data.get("train") or data.get("root")), "train", options)
        held_out = _held_out(train, run)
        return marks_of(train.utterances) - marks_of(held_out.utterances if held_out else ())
    return set()


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))  # noqa: PTH111 (Path raises for ~name)
