"""Scoring models on a corpus."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from eartune.console import ShowProgress, quiet_models
from eartune.corpora import ReadOptions
from eartune.corpora.lists import Terms, read_terms
from eartune.corpora.preparation import PathLike
from eartune.errors import EartuneError
from eartune.runs.atomic import write_lines
from eartune.runs.outputs import check_output_file, write_output

if TYPE_CHECKING:
    from eartune.inference.corpus_scoring import CorpusScore
    from eartune.inference.model_choice import ModelChoice


@overload
def evaluate(model: PathLike, corpus: PathLike, **options: Any) -> "CorpusScore": ...
@overload
def evaluate(model: list[PathLike], corpus: PathLike, **options: Any) -> "ModelChoice": ...
def evaluate(
    model: PathLike | list[PathLike],
    corpus: PathLike,
    *,
    split: str | None = None,
    base: str | None = None,
    language: str | None = None,
    beams: int = 1,
    device: str = "auto",
    precision: str | None = None,
    window: str = "full",
    normalizer: str | Callable[[str], str] | None = None,
    drop_tags: bool | None = None,
    batch_size: int = 16,
    predictions: PathLike | None = None,
    overwrite: bool = False,
    terms: Terms = None,
    lm: PathLike | None = None,
    lm_weight: float | None = None,
    fallback: bool = False,
    noise: PathLike | None = None,
    snr: float | Sequence[float] = (),
    rooms: PathLike | None = None,
    telephone: bool = False,
    progress: ShowProgress = lambda *_: None,
    **reading: Any,
) -> "CorpusScore | ModelChoice":
    """Score a model on one split of a corpus, or rank a list of models on it.

    Args:
        model: A run folder, a sweep's folder, an adapter folder, an exported folder or a hub name.
            For a list of them, the result has `.models`, the best first.
        corpus: A folder, or one manifest.
        split: `train`, `val` or `test`. By default, the last of these that the corpus has.
            The clips that a run held out of a corpus are its `val`. Those that the model trained on
            are scored only if this is `train`.
        base: Where an adapter's base model is, if it has moved.
        language: By default each clip's own, else the one that the model was trained on, unless
            the corpus is clearly in another.
        beams: 1 decodes greedily.
        device: Such as `cpu` or `cuda:1`.
        precision: `32-true`, `bf16-mixed` or `16-mixed`. By default, the run's.
        window: Whisper's 30 s, `full`; or `cached`, which is close to it and much faster.
        normalizer: A built-in one's name, or a function from text to text. By default, the run's.
        drop_tags: Whether to ignore `[noise]`, `<unk>` and the like. By default, as the run did.
        batch_size: Clips decoded at a time.
        predictions: A file to write a JSON line for each clip to.
        overwrite: Whether that may replace a file. It never replaces a run's or a corpus's.
        terms: Words and phrases to favour: a list, or a file with one on each line.
        lm: Plain text of the domain, or an ARPA file, to guide the decoding.
        lm_weight: How much that counts. By default, it is chosen on validation clips.
        fallback: Whether a clip on which a model loops is decoded again, as `transcribe` does.
        noise: A folder of sounds, to score the clips with them mixed in too.
        snr: The ratios of speech to that noise, in decibels, each scored on its own. By default, 5.
        rooms: A folder of impulse responses, to score the clips in those rooms too.
        telephone: Whether to score them through a simulated landline too.
        progress: Is told what is being done, how much of it, and of how much.
        reading: How to read the corpus: the fields of `eartune.corpora.ReadOptions`.
    """
    is_one = isinstance(model, str | os.PathLike)
    models = [model] if isinstance(model, str | os.PathLike) else model
    if not (names := list(dict.fromkeys(os.fspath(each) for each in models))):
        raise EartuneError("There is no model to score. Give a run folder or a hub name.")
    if batch_size < 1:
        raise EartuneError(f"--batch-size {batch_size} must be 1 or more.")
    if (predictions or base) and not is_one:
        raise EartuneError("--predictions and --base are for one model. Score each on its own.")
    if predictions:
        inputs = [each for each in (corpus, lm, terms) if isinstance(each, str | os.PathLike)]
        check_output_file("--predictions", Path(predictions), overwrite, inputs)
    options = ReadOptions(language=language, **reading)
    favoured = read_terms(terms, options.encoding)
    with quiet_models():
        from eartune.batching.conditions import conditions_to_score
        from eartune.inference.evaluator import Evaluator
        from eartune.inference.fusion import LanguageModelRequest
        from eartune.inference.opening import ModelSource
        from eartune.inference.run_corpus import leave_out_known_sounds, read_for_evaluation

        sources = list(map(ModelSource.find, names))
        conditions = conditions_to_score(noise, snr, rooms, telephone)
        leave_out_known_sounds(conditions, sources)
        evaluator = Evaluator(
            conditions=conditions,
            language_model=LanguageModelRequest.of(lm, lm_weight, options.encoding),
            normalizer=sources[0].normalizer(normalizer, drop_tags),
            clips=read_for_evaluation(os.fspath(corpus), split, options, sources),
            read_validation=lambda: read_for_evaluation(os.fspath(corpus), "val", options, sources),
            terms=favoured,
            beams=beams,
            device=device,
            precision=precision,
            window=window,
            batch_size=batch_size,
            fallback=fallback,
            progress=progress,
        )
        if not is_one:
            return evaluator.rank(dict(zip(names, sources, strict=True)))
        score = evaluator.score(names[0], sources[0], base).score
    if predictions:
        lines = map(asdict, score.predictions)
        write_output("--predictions", predictions, lambda path: write_lines(path, lines))
    return score
