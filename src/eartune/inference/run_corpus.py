"""Choosing the clips on which to score a model: read as its run read them, and unseen by it."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from eartune.batching.conditions import Condition
from eartune.corpora import ReadOptions, Split, Utterance, fingerprint, prepare_evaluation
from eartune.corpora.discovery import find_splits
from eartune.corpora.lists import exclusion_warning
from eartune.corpora.preparation import list_corpus
from eartune.corpora.splitting import scorable
from eartune.errors import EartuneError
from eartune.inference.opening import ModelSource
from eartune.runs import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationSet:
    split: Split
    forced_language: str | None
    is_own: bool  # whether it is of the corpus that the model was tuned on
    counts: Mapping[str, Any]  # `left_out` and `trained_on`, where there are any


def read_for_evaluation(
    corpus: str, split: str | None, given: ReadOptions, sources: Sequence[ModelSource]
) -> EvaluationSet:
    """The clips that none of the models has trained on; but all of them if `split` is `train`.

    The corpus of the first model's run, wherever it now is, is read with that run's settings. If
    the run held out its validation clips, they are the `val` split.
    """
    if sources[0].origin.model_options.get("task") == "translate":
        given = replace(given, translate=True)
    clips, options, is_own = _read(corpus, split, given, sources[0].run)
    unseen = [c for c in clips.utterances if not any(c in s.training_clips for s in sources)]
    seen, left_out, counts = len(clips.utterances) - len(unseen), {}, dict[str, Any]()
    if seen and split == "train":
        log.warning(f"The model trained on {seen:,} of these {len(clips.utterances):,} clips.")
        counts["trained_on"] = seen
    elif not unseen:
        raise EartuneError(
            f"The model trained on all {seen:,} of these clips, so a score on them would say "
            "nothing of new speech. Give another corpus; or, for a training split, --split train."
        )
    elif seen:
        log.warning(f"Scoring {len(unseen):,} clips, and not the {seen:,} that it trained on.")
        name = "val" if clips.name == "train" else clips.name
        clips, left_out["trained_on"] = replace(clips, name=name, utterances=unseen), seen
    elif split == "val" and clips.name == "train":
        raise EartuneError(f"{corpus} has no val split, and the model held none out of it.")

    clips, unusable = scorable(clips, options.skip_unusable)
    if unusable:
        log.warning(f"Left out, since they can't be scored: {unusable:,} clips.")
        left_out["unusable"] = unusable
    counts |= {"left_out": left_out} if left_out else {}
    return EvaluationSet(clips, options.language, is_own or seen > 0, counts)


def leave_out_known_sounds(conditions: Sequence[Condition], sources: Sequence[ModelSource]) -> None:
    """Keep only the noises and rooms that none of the models has trained with."""
    folders = (sounds for each in conditions for sounds in (each.noise, each.rooms) if sounds)
    for sounds in dict.fromkeys(folders):
        sounds.leave_out(lambda digest: any(s.training_clips.has_sound(digest) for s in sources))


def validation_split(run: RunFolder, corpus: str | None = None) -> Split:
    """The clips that steered the run, read again from where its config says or from `corpus`."""
    config = run.read_config() or {}
    data, task = config.get("data") or {}, config.get("model", {}).get("task")
    node = (data.get("extra") or {}).get(data.get("monitor"), data)
    places = [corpus] if corpus else [node.get(key) for key in ("root", "train", "val")]
    advice = f"The validation clips of {run.path} can't be read."
    try:
        listed = list_corpus(
            *(place and str(place) for place in places),
            options=with_runs_settings(ReadOptions(translate=task == "translate"), node),
            max_bad_share=data["max_bad_share"],
        )
    except EartuneError as error:
        raise EartuneError(f"{advice} {error}") from error
    split = listed.val or listed.splits[0]
    if not (clips := scored_among(split.utterances, run, "best_validation")):
        raise EartuneError(f"{advice} That corpus lacks some of them.")
    return replace(split, name="val", utterances=clips)


def scored_among(clips: Sequence[Utterance], run: RunFolder, predictions: str) -> list[Utterance]:
    """The clips of those predictions of the run; none unless all of them are here."""
    scored = {(clip.id, clip.reference) for clip in run.read_predictions(predictions)}
    own = [clip for clip in clips if (clip.id, clip.text) in scored]
    return own if len(own) == len(scored) else []


def with_runs_settings(given: ReadOptions, data: Mapping[str, Any]) -> ReadOptions:
    """What the user gave comes first. A run folder is data, so it never allows commands."""
    stored = replace(ReadOptions.of_settings(data), allow_commands=False)
    if stored.audio_root and not Path(stored.audio_root).expanduser().is_dir():
        stored = replace(stored, audio_root=None)
    names = {field.name for field in fields(ReadOptions)} - {"columns", "log"}
    unset = {name: getattr(stored, name) for name in names if not getattr(given, name)}
    if given.first_channel is not None:
        unset.pop("first_channel", None)
    columns = {**(stored.columns or {}), **(given.columns or {})}
    return replace(given, columns=columns or given.columns, **unset)


def _read(
    corpus: str, split: str | None, given: ReadOptions, run: RunFolder | None
) -> tuple[Split, ReadOptions, bool]:
    """The split, the options that apply to it, and whether it is of the run's own corpus."""
    if run is None:
        return _prepare(corpus, split, given, None), given, False
    data = (run.read_config() or {}).get("data") or {}
    options, own = with_runs_settings(given, data), None
    try:
        own = _prepare(corpus, split, options, run)
    except EartuneError:
        if options == given:
            raise
    is_own = own is not None and _is_runs_corpus(corpus, own, run, data)
    if own and (is_own or options == given):
        return _without_runs_exclusions(own, run), options, is_own
    try:
        return _prepare(corpus, split, given, run), given, False
    except EartuneError:
        if own is None:
            raise
        log.info("The corpus is read with the run's settings, since it can't be without them.")
        return own, given, False


def _prepare(corpus: str, split: str | None, options: ReadOptions, run: RunFolder | None) -> Split:
    found, _ = find_splits(Path(corpus).expanduser(), options)
    may_hold_out = "train" in found and "val" not in found
    if may_hold_out and (split == "val" or (split is None and "test" not in found)):
        everything = prepare_evaluation(corpus, "train", options)
        return (run and _held_out(everything, run)) or everything
    return prepare_evaluation(corpus, split, options)


def _held_out(clips: Split, run: RunFolder) -> Split | None:
    """The run's validation clips, if they are all among these and there are others too."""
    final = (summary := run.read_summary()) and summary.final
    with suppress(EartuneError):  # it has no predictions
        name = "final" if final and final["split"] == "val" else "best_validation"
        own = scored_among(clips.utterances, run, name)
        if 0 < len(own) < len(clips.utterances):
            log.info(f"Scoring the {len(own):,} clips that the run held out.")
            return replace(clips, name="val", utterances=own, lost_rows=())
    return None


def _without_runs_exclusions(clips: Split, run: RunFolder) -> Split:
    """The clips of the run's `final`, if it left some of this split out."""
    final = (summary := run.read_summary()) and summary.final
    warning = exclusion_warning((run.read_provenance() or {}).get("excluded") or {})
    if not (warning and final and final["split"] == clips.name):
        return clips
    if not (own := scored_among(clips.utterances, run, "final")):
        return clips
    log.warning(f"Scoring the clips that the run did: {warning}")
    return replace(clips, utterances=own)


def _is_runs_corpus(corpus: str, clips: Split, run: RunFolder, data: Mapping[str, Any]) -> bool:
    paths = (data.get(key) for key in ("root", "train", "val", "test"))
    if _real(corpus) in (_real(str(path)) for path in paths if path):
        return True
    known = (run.read_provenance() or {}).get("corpora", {})
    return any(fingerprint(clips.utterances) in each for each in known.values())


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))  # noqa: PTH111 (Path raises for ~name)
