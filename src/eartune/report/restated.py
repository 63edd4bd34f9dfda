"""Runs with their figures worked out again from their transcripts: pooled, or counted otherwise."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eartune.report.stored_runs import PREDICTIONS_OF, StoredRun
from eartune.runs import Summary
from eartune.runs.settings import FOLD
from eartune.scoring import Normalizer, ScoredClip, figures_of, paired_difference
from eartune.scoring.estimates import METRICS, value_of


def with_folds_pooled(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """One run in place of the folds of each setting and seed. A fold on its own stays a run."""
    folds, seen = defaultdict(list), Counter[str]()
    for run in runs:
        seen[own := json.dumps(run.settings, sort_keys=True)] += 1  # a repeated fold is not joined
        setting = json.dumps(run.settings | {FOLD: None}, sort_keys=True)
        folds[id(run) if run.fold is None else (setting, seen[own])].append(run)
    if all(len(own) == 1 for own in folds.values()):
        return list(runs)
    return [_pooled(own) if own[0].fold is not None else own[0] for own in folds.values()]


def recounted(run: StoredRun, metric: str | None, normalizer: Normalizer | None) -> StoredRun:
    """The run as if it had monitored `metric`, and counted with `normalizer`.

    Its best adapter is still the one that it chose.
    """
    clips = {name: run.predictions(name) for name in PREDICTIONS_OF.values() if run.has(name)}
    if normalizer:
        clips = {name: [c.recounted(normalizer) for c in own] for name, own in clips.items()}
    summary = run.summary
    if metric:
        summary = replace(summary, monitor=metric, direction=METRICS[metric])
    restated = _restated(
        summary, clips, normalizer or run.normalizer, is_counted_anew=bool(normalizer)
    )
    return replace(run, summary=restated, clips=clips, made_from=run.trainings)


def _pooled(folds: Sequence[StoredRun]) -> StoredRun:
    """It has scores only once every fold has finished, since the folds differ in difficulty."""
    folds = sorted(folds, key=lambda run: run.fold or 0)
    first, summaries = folds[0], [run.summary for run in folds]
    lacking = first.provenance.get("folds", len(folds)) - len({run.fold for run in folds})
    unfinished = next((each for each in summaries if not each.finished), None)
    summary = Summary(
        status=unfinished.status if unfinished else "waiting" if lacking else first.summary.status,
        reason=unfinished.reason if unfinished else first.summary.reason,
        steps=sum(each.steps for each in summaries),
        monitor=first.summary.monitor,
        direction=first.summary.direction,
        seconds={key: sum(s.seconds[key] for s in summaries) for key in first.summary.seconds},
        shared=any(each.shared for each in summaries),
        warnings=[f"In fold {r.fold}: {w}" for r in folds for w in r.summary.warnings],
    )
    if lacking:
        summary.warnings.append(f"{lacking} of its folds are missing, so it has no pooled figure.")
    clips: dict[str, list[ScoredClip]] = {}
    for field, name in PREDICTIONS_OF.items() if summary.finished else ():
        if all(run.has(name) for run in folds):
            setattr(summary, field, dict(getattr(first.summary, field)))
            # A clip is tested once, but may validate in several folds.
            is_test = field in ("baseline", "final")
            clips[name] = [
                clip if is_test else replace(clip, id=f"{run.fold}/{clip.id}")
                for run in folds
                for clip in run.predictions(name)
            ]
    if summary.best:
        summary.best["step"] = sum((each.best or {})["step"] for each in summaries)
    every = [run.provenance.get("corpora", {}).get("test") for run in folds]
    audio = [run.provenance.get("audio", {}).get("test") for run in folds]
    return replace(
        first,
        summary=_restated(summary, clips, first.normalizer, is_counted_anew=True),
        settings=first.settings | {FOLD: None},
        provenance=first.provenance | {"corpora": {"test": every}, "audio": {"test": audio}},
        clips=clips,
        made_from=folds,
    )


def _restated(
    summary: Summary,
    clips: dict[str, list[ScoredClip]],
    normalizer: Normalizer,
    is_counted_anew: bool,
) -> Summary:
    """A score whose transcripts weren't kept is dropped, unless it holds as it is."""
    scores: dict[str, Any] = {}
    for field, name in PREDICTIONS_OF.items():
        stored = getattr(summary, field)
        if stored and name in clips:
            kept = {key: stored[key] for key in ("step", "split") if key in stored}
            score = kept | figures_of(clips[name], normalizer) if is_counted_anew else dict(stored)
            if summary.monitor in METRICS:
                score[summary.monitor] = value_of(clips[name], summary.monitor)
            scores[field] = score if summary.monitor in score else None
        elif stored and (is_counted_anew or summary.monitor not in stored):
            scores[field] = None
    if "baseline" in clips and "final" in clips:
        change = paired_difference(clips["baseline"], clips["final"], summary.error_rate)
        scores["change"] = change.to_json()
    return replace(summary, **scores)
