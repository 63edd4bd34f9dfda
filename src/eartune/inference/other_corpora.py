"""A comparison's models, each scored on several test sets."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from eartune.corpora import Split
from eartune.errors import EartuneError
from eartune.inference.corpus_scoring import choose_normalizer, label_split, score_split
from eartune.inference.opening import ModelSource
from eartune.inference.run_corpus import warn_of_training_clips
from eartune.recognizers.model_files import fetch_model
from eartune.report.comparison import Comparison
from eartune.report.runs import Run
from eartune.terminal import ShowProgress

log = logging.getLogger(__name__)

BATCH_SIZE = 16

Scores = dict[str, dict[str, Any]]  # by the corpus's name


def score_on_test_sets(
    comparison: Comparison, test_sets: Mapping[str, Split], progress: ShowProgress
) -> list[tuple[str, Scores]]:
    """Each base model's scores, then those of each finished row, as means over its seeds."""
    rows = [row for row in comparison.rows if row.rank and row.finished]
    runs = [run for row in rows for run in row.ranked_runs]
    if not runs:
        raise EartuneError("No run has finished, so there is no model to score on --test-sets.")
    scores = []
    for name, run in {_base_label(run): run for run in runs}.items():
        try:
            scores.append((name, _score([_base_of(run)], test_sets, progress)))
        except EartuneError as error:  # a CTC model may have no vocabulary before it is trained
            log.warning(f"The base model gets no row. {error}")
    for row in rows:
        seeds = [ModelSource.find(run.folder.path) for run in row.ranked_runs]
        for split in test_sets.values():
            warn_of_training_clips(split, seeds[0].run)
        scores.append((row.label, _score(seeds, test_sets, progress)))
    return scores


def _base_label(run: Run) -> str:
    """Its name, with any option that makes it another model, as a language of MMS does."""
    options = ModelSource.find(run.folder.path).origin.model_options.values()
    chosen = [f"({option})" for option in options if option != "transcribe"]
    return " ".join([run.provenance["model"]["name"], *chosen])


def _base_of(run: Run) -> ModelSource:
    """With the run's language, normaliser and precision, so that the two compare."""
    model = run.provenance["model"]
    folder = fetch_model(model["name"], model["revision"]).folder
    return replace(ModelSource.find(run.folder.path), name=str(folder))


def _score(
    seeds: Sequence[ModelSource], test_sets: Mapping[str, Split], progress: ShowProgress
) -> Scores:
    each: dict[str, list[dict[str, Any]]] = {name: [] for name in test_sets}
    for source in seeds:
        normalizer = choose_normalizer(None, False, source.run)
        precision = source.choose_precision(None)
        listener = source.listen(precision=precision)
        for name, split in test_sets.items():
            clips = label_split(split, listener, None, source.language)
            score = score_split(listener, clips, normalizer, BATCH_SIZE, precision, progress)
            each[name].append(score.to_json())
    return {
        name: {
            **{rate: fmean(score[rate] for score in scores) for rate in ("wer", "cer")},
            "wer_interval": [fmean(s["wer_interval"][end] for s in scores) for end in (0, 1)],
        }
        for name, scores in each.items()
    }
