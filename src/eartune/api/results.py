"""Comparing and analysing the results that runs have saved."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from eartune.console import ShowProgress, quiet_models
from eartune.corpora import ReadOptions
from eartune.corpora.lists import Terms, read_terms
from eartune.corpora.preparation import PathLike
from eartune.errors import EartuneError
from eartune.report.analysis import Analysis, analyze_predictions
from eartune.report.comparison import Comparison
from eartune.report.predictions import load_predictions
from eartune.runs.atomic import write_text
from eartune.runs.outputs import check_output_file, write_output
from eartune.scoring.estimates import check_metric


def compare(
    *folders: PathLike | Sequence[PathLike],
    metric: str | None = None,
    normalizer: str | Callable[[str], str] | None = None,
    columns: str | Sequence[str] | None = None,
    html: PathLike | None = None,
    with_clips: bool = False,
    overwrite: bool = False,
    test_sets: Sequence[PathLike] = (),
    noise: PathLike | None = None,
    snr: float | Sequence[float] = (),
    rooms: PathLike | None = None,
    telephone: bool = False,
    skip_unusable: bool = False,
    progress: ShowProgress = lambda *_: None,
) -> Comparison:
    """Rank runs by their best validation, and reach a verdict.

    Args:
        folders: Run folders and sweep folders, finished or not; or one list of them.
        metric: `wer`, `cer` or `chrf`, to rank by and to show. By default, what the runs monitored.
        normalizer: A built-in one's name, or a function from text to text, to count errors anew.
        columns: The table's, by their names; or `all`. By default, those that suit its format.
        html: A file to write a self-contained web page to.
        with_clips: Whether the page holds audio, transcripts, speakers' names and local paths.
        overwrite: Whether the page may replace a file. It never replaces a run's or a corpus's.
        test_sets: Corpora to score the base model and each finished run on, as `evaluate` does.
        noise, snr, rooms, telephone: Conditions to score those under too, as in `evaluate`.
        skip_unusable: Whether to leave out their clips that can't be scored, instead of refusing.
        progress: Is told what is being done, how much of it, and of how much.
    """
    from eartune.api.conclusion import conclude

    if not (paths := _paths(folders)):
        raise EartuneError("There is nothing to compare. Give run folders or a sweep's folder.")
    if html:
        check_output_file("--html", Path(html), overwrite, test_sets)
    check_metric(metric)
    if test_sets and (normalizer or metric == "chrf"):
        raise EartuneError(
            "--test-sets gives WER or CER, as each run counts it. For more, use `eartune evaluate`."
        )
    if not test_sets and (noise or snr not in ((), []) or rooms or telephone):
        raise EartuneError("--noise, --snr, --rooms and --telephone need --test-sets CORPUS.")
    chosen = columns.split(",") if isinstance(columns, str) else columns
    comparison = replace(conclude(paths, metric, normalizer), shown_columns=tuple(chosen or ()))
    if test_sets:
        names = [Path(corpus).resolve().name for corpus in test_sets]
        if len(set(names)) < len(names):
            names = [os.fspath(corpus) for corpus in test_sets]
        corpora = {name: os.fspath(corpus) for name, corpus in zip(names, test_sets, strict=True)}
        options = ReadOptions(skip_unusable=skip_unusable)
        with quiet_models():
            from eartune.batching.conditions import conditions_to_score
            from eartune.inference.other_corpora import score_on_test_sets

            conditions = conditions_to_score(noise, snr, rooms, telephone)
            scores = score_on_test_sets(comparison, corpora, conditions, options, progress)
        comparison = replace(comparison, test_set_scores=scores)
    if html:
        from eartune.report.page import render_page

        page = render_page(comparison, with_clips)
        write_output("--html", html, lambda path: write_text(path, page))
    return comparison


def analyze(
    *sources: PathLike | Sequence[PathLike],
    by: str | Sequence[str] = (),
    terms: Terms = None,
    normalizer: str | Callable[[str], str] | None = None,
    metric: str | None = None,
) -> Analysis:
    """Break down the errors in saved predictions, without decoding anything.

    Args:
        sources: Runs, sweeps or files of predictions, or one list of them. Each after the first is
            paired with the first. A run on its own is paired with its base model.
        by: Columns of the manifest, `speaker` or `duration`. By default, duration and each column
            that has a few values.
        terms: Words and phrases whose recall and precision to give: a list, or a file.
        normalizer: A built-in one's name, or a function from text to text, to count errors anew.
        metric: `wer`, `cer` or `chrf`. By default WER, or CER for a script without spaces.
    """
    if not (paths := _paths(sources)):
        raise EartuneError("There is nothing to analyse. Give a run, or a file of predictions.")
    columns = [by] if isinstance(by, str) else by
    check_metric(metric)
    systems = load_predictions(paths)
    return analyze_predictions(systems, columns, read_terms(terms), normalizer, metric)


def _paths(given: Sequence[PathLike | Sequence[PathLike]]) -> list[Path]:
    return [Path(p) for g in given for p in ([g] if isinstance(g, str | os.PathLike) else g)]
