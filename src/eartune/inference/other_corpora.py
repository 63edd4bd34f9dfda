"""A comparison's models, each scored on several test sets."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from eartune.batching.conditions import Condition
from eartune.console import ShowProgress
from eartune.corpora import ReadOptions
from eartune.errors import EartuneError
from eartune.inference.corpus_scoring import CorpusScore, label_split, only_language, score_split
from eartune.inference.opening import ModelSource
from eartune.inference.run_corpus import EvaluationSet, leave_out_known_sounds, read_for_evaluation
from eartune.recognizers.base import BaseListener
from eartune.recognizers.model_files import fetch_model
from eartune.recognizers.protocol import Taught
from eartune.report.comparison import Comparison
from eartune.report.stored_runs import StoredRun
from eartune.scoring import paired_difference
from eartune.scoring.normalizers import choose_normalizer
from eartune.training.language_detection import UNDETERMINED_LANGUAGE, detect_language

log = logging.getLogger(__name__)

BATCH_SIZE = 16

Scores = dict[str, dict[str, Any]]  # by the corpus's name, with that of any condition


def score_on_test_sets(
    comparison: Comparison,
    corpora: Mapping[str, str],
    conditions: Sequence[Condition],
    options: ReadOptions,
    progress: ShowProgress,
) -> list[tuple[str, Scores]]:
    """Each base model's scores, then those of each finished row, as means over its seeds.

    All get the same clips and sounds, which none has trained on, in the same language.
    """
    rows = [row for row in comparison.rows if row.rank and row.finished]
    runs = [run for row in rows for run in row.ranked_runs]
    if not runs:
        raise EartuneError("No run has finished, so there is no model to score on --test-sets.")
    if any(run.is_pooled for run in runs):
        raise EartuneError("--test-sets needs a model for each setting, and folds have several.")
    sources = {run.folder.path: ModelSource.find(run.folder.path) for run in runs}
    every = list(sources.values())
    leave_out_known_sounds(conditions, every)
    test_sets = {n: read_for_evaluation(path, None, options, every) for n, path in corpora.items()}
    scorer, rate = _Scorer(test_sets, conditions, progress), runs[0].summary.error_rate

    table, bases = [], dict[str, dict[str, CorpusScore]]()
    for label, run in {_base_label(run, sources[run.folder.path]): run for run in runs}.items():
        try:
            listener = scorer.listen(source := _base_of(run, sources[run.folder.path]))
        except EartuneError as error:  # a CTC model may have no vocabulary before it is trained
            log.warning(f"The base model gets no row. {error}")
            continue
        bases[label] = scorer.score(source, listener)
        table.append((label, {name: _means([score]) for name, score in bases[label].items()}))
    for row in rows:
        own = [sources[run.folder.path] for run in row.ranked_runs]
        seeds = [scorer.score(source, scorer.listen(source)) for source in own]
        scores = {name: _means([seed[name] for seed in seeds]) for name in seeds[0]}
        for name, base in bases.get(_base_label(row.ranked_runs[0], own[0]), {}).items():
            if base.figures["words"]:  # that of the first seed, since a change is of two models
                change = paired_difference(base.predictions, seeds[0][name].predictions, rate)
                scores[name]["change"] = change.to_json()
        table.append((row.label, scores))
    return table


class _Scorer:
    """The first model that can, which is a base model, tells each unstated language for all."""

    def __init__(
        self,
        test_sets: Mapping[str, EvaluationSet],
        conditions: Sequence[Condition],
        progress: ShowProgress,
    ) -> None:
        self._test_sets, self._conditions, self._progress = test_sets, conditions, progress
        self._detected: dict[str, str] = {}

    def listen(self, source: ModelSource) -> BaseListener[Any]:
        language = only_language(each.split for each in self._test_sets.values())
        return source.listen(precision=source.choose_precision(None), language=language)

    def score(self, source: ModelSource, listener: BaseListener[Any]) -> dict[str, CorpusScore]:
        normalizer, precision = choose_normalizer(*source.scoring), source.choose_precision(None)
        scores = {}
        for name, test_set in self._test_sets.items():
            unstated = self._unstated_language(name, test_set, listener)
            clips = label_split(test_set.split, listener, test_set.forced_language, unstated)
            for condition in (None, *self._conditions):
                heard = replace(clips, condition=condition)
                score = score_split(
                    listener, heard, normalizer, BATCH_SIZE, precision, self._progress
                )
                column = f"{name}, {condition.name}" if condition else name
                scores[column] = replace(score, figures={**score.figures, **test_set.counts})
        return scores

    def _unstated_language(
        self, name: str, test_set: EvaluationSet, listener: BaseListener[Any]
    ) -> str | None:
        is_stated = test_set.forced_language or all(c.language for c in test_set.split.utterances)
        if is_stated or (test_set.is_own and listener.language):
            return listener.language
        if self._detected.get(name, UNDETERMINED_LANGUAGE) == UNDETERMINED_LANGUAGE:
            setting = "--language, in `eartune evaluate`"
            self._detected[name] = detect_language(name, test_set.split, listener, setting)
        return self._detected[name]


def _base_label(run: StoredRun, source: ModelSource) -> str:
    """Its name, with any option that makes it another model, as a language of MMS does."""
    options = source.origin.model_options.values()
    chosen = [f"({option})" for option in options if option != "transcribe"]
    return " ".join([run.provenance["model"]["name"], *chosen])


def _base_of(run: StoredRun, source: ModelSource) -> ModelSource:
    """With the run's language, normaliser and precision, so that the two compare."""
    model = run.provenance["model"]
    folder = fetch_model(model["name"], model["revision"]).folder
    return replace(source, name=str(folder), origin=replace(source.origin, taught=Taught()))


def _means(seeds: Sequence[CorpusScore]) -> dict[str, Any]:
    figures = [seed.figures for seed in seeds]
    alike = ("languages", "normalizer", "utterances", "words", "left_out")
    means = {name: figures[0][name] for name in alike if name in figures[0]}
    for name in ("wer", "cer", "runaways", "words_heard", "clips_with_words"):
        if name in figures[0]:
            means[name] = None if figures[0][name] is None else fmean(f[name] for f in figures)
    bounds = [each["wer_interval"] for each in figures if each["wer_interval"]]
    return means | {"wer_interval": list(map(fmean, zip(*bounds, strict=True))) or None}
