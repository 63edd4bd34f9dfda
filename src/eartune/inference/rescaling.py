"""Trading a little of an adapter's gain for much of what it forgot, with no training."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from eartune.adapters.loading import StoredAdapter, is_adapter
from eartune.adapters.scaling import ScalableAdapter
from eartune.console import ShowProgress
from eartune.corpora import Split, spread_evenly
from eartune.errors import EartuneError
from eartune.inference.corpus_scoring import CorpusScore, label_split, score_split
from eartune.inference.opening import ModelSource, load_base, usable_device
from eartune.inference.run_corpus import validation_split
from eartune.runs.atomic import replacing_folder
from eartune.runs.outputs import MODEL_FILES
from eartune.scoring import Normalizer, make_normalizer, paired_difference
from eartune.scoring.writing import error_rate_for
from eartune.training.evaluation import ScoringWeights

SCALES = {"encoder": (1.0, 0.7, 0.4), "decoder": (1.0, 0.5, 0.0)}
BATCH_CLIPS = 16


@dataclass(frozen=True)
class Trial:
    """Error rates at one pair of scales, as fractions."""

    encoder: float
    decoder: float
    validation: float
    general: float
    forgetting: float  # how far `general` is above the base model's
    # For `validation` and `general`: the paired change from the base model, with its loops.
    changes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Rescaling:
    rate: str  # on the validation clips: wer or cer
    general_rate: str
    max_loss: float
    base: Trial
    trials: Sequence[Trial]
    chosen: Trial | None  # None if none is both a gain and within `max_loss`

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def rescale_adapter(
    source: ModelSource,
    folder: Path,
    general: Split,
    normalizer: Normalizer,
    *,
    max_loss: float,
    max_clips: int,
    corpus: str | None,
    base: str | None,
    device: str,
    progress: ShowProgress,
) -> Rescaling:
    """What `eartune.rescale` does, which explains the arguments."""
    summary = source.run and source.run.read_summary()
    if not (source.run and summary and is_adapter(Path(source.name))):
        raise EartuneError(f"{source.name} is no adapter of a run. Give a LoRA run's folder.")
    stored = StoredAdapter(Path(source.name))
    recognizer = load_base(stored, base, window="cached")
    adapter = ScalableAdapter(stored, recognizer)
    recognizer.recall(source.origin.taught)
    nn.Module.to(recognizer.model, usable_device(device))

    language = ((source.run.read_config() or {}).get("data") or {}).get("language")
    try:
        own = validation_split(source.run, corpus)
    except EartuneError as error:
        raise EartuneError(f"{error} --corpus says where they are.") from error
    base_language, recognizer.language = recognizer.language, source.language
    own_clips = label_split(own, recognizer, language, source.language)
    recognizer.language = base_language
    general = replace(general, utterances=spread_evenly(general.utterances, max_clips))
    general_rate = error_rate_for(clip.text for clip in general.utterances)
    adapter.scale(0, 0)  # general speech may be in another language, which the base model tells
    general_clips = label_split(general, recognizer, None)

    def try_scales(encoder: float, decoder: float) -> tuple[CorpusScore, CorpusScore]:
        def show(_: str, done: float, total: float) -> None:
            progress(f"encoder {encoder}, decoder {decoder}", done, total)

        adapter.scale(encoder, decoder)
        with ScoringWeights(recognizer, adapter.model, half_type=None).in_use():
            return (
                score_split(recognizer, own_clips, normalizer, BATCH_CLIPS, "32-true", show),
                score_split(
                    recognizer, general_clips, make_normalizer(), BATCH_CLIPS, "32-true", show
                ),
            )

    def trial(encoder: float, decoder: float, own: CorpusScore, general: CorpusScore) -> Trial:
        on_own = paired_difference(own_before.predictions, own.predictions, summary.error_rate)
        lost = paired_difference(general_before.predictions, general.predictions, general_rate)
        rates = own.figures[summary.error_rate], general.figures[general_rate]
        changes = {"validation": on_own.to_json(), "general": lost.to_json()}
        return Trial(encoder, decoder, *rates, lost.delta, changes)

    with recognizer.as_before_training():
        own_before, general_before = try_scales(0.0, 0.0)
    untrained = trial(0.0, 0.0, own_before, general_before)
    grid = (scales if part in adapter.parts else (1.0,) for part, scales in SCALES.items())
    trials = [trial(e, d, *try_scales(e, d)) for e, d in itertools.product(*grid)]
    chosen = choose(trials, untrained, max_loss)
    if chosen:
        adapter.scale(chosen.encoder, chosen.decoder)
        with replacing_folder(folder.resolve(), MODEL_FILES) as draft:
            adapter.save(draft)
            origin = replace(
                source.origin, normalizer=normalizer.name, drop_tags=normalizer.drop_tags
            )
            origin.write(draft)
            source.training_clips.write(draft)
    return Rescaling(summary.error_rate, general_rate, max_loss, untrained, trials, chosen)


def choose(trials: Sequence[Trial], base: Trial, max_loss: float) -> Trial | None:
    """The best on the validation clips, of those that beat `base` and forget little enough."""
    allowed = [t for t in trials if t.forgetting <= max_loss and t.validation < base.validation]
    return min(allowed, key=lambda trial: (trial.validation, trial.forgetting), default=None)
