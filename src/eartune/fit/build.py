"""The recipe's ingredients, each made from the config: the model, the data and the module."""

import inspect
import logging
import math
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from eartune.adapters import FullFineTuning, Lora
from eartune.adapters.origin import Origin
from eartune.batching.buckets import limited_batches
from eartune.config.building import build, build_partial, naming_mistakes
from eartune.corpora import ModelLimits, Problem
from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.fit.baseline_cache import BaselineCache
from eartune.fit.general_speech import GeneralSpeech, read_general_clips
from eartune.fit.restyler import Restyler
from eartune.fit.scoring import Scorer
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.cpu_speed import gains_from_bf16
from eartune.runs.past import RecordedPast
from eartune.runs.request import Run
from eartune.runs.settings import Config, own_metrics, translates
from eartune.scoring import Normalizer, lacks_spaces, make_normalizer
from eartune.scoring.metrics import ERROR_RATES, Metric
from eartune.training.datamodule import SpeechDataModule
from eartune.training.evaluation import BUILT_IN_FIGURES
from eartune.training.language_detection import LanguageDetector
from eartune.training.module import SpeechModule
from eartune.training.schedulers import make_scheduler

log = logging.getLogger(__name__)

PROBLEMS_SHOWN = 10


def build_module_parts(config: Config) -> dict[str, Any]:
    """The module's arguments that need no model, so that a mistake shows before one is loaded."""
    module_class = build_partial("module", config["module"]).func
    if not (isinstance(module_class, type) and issubclass(module_class, SpeechModule)):
        raise EartuneError(
            f"module._target_={config['module']['_target_']} must be a subclass of "
            "eartune.training.module.SpeechModule."
        )
    return {
        "adapter": build("adapter", config["adapter"]),
        "averaging": _build_if_set(config, "averaging"),
        "replay": _build_if_set(config, "replay"),
        "metrics": _build_metrics(config),
    }


def build_data(config: Config) -> SpeechDataModule:
    """The corpora's settings. `label_data` reads them, once there is a model to label them for."""
    node = config["data"]
    if node.get("root") == os.fspath(DEMO_CORPUS) and node.get("train"):
        raise EartuneError(
            "data.train is set, but the other splits are the demo's: add data=corpus."
        )
    data: SpeechDataModule = build("data", node, seed=config["seed"])
    return data


def build_normalizer(config: Config, data: SpeechDataModule) -> Normalizer:
    spec = config["scoring"]["normalizer"]
    if isinstance(spec, Mapping):
        spec = (build_partial if spec.get("_partial_") else build)("scoring.normalizer", spec)
    return make_normalizer(spec, data.drop_tags)


def load_model(config: Config, adapter: object) -> BaseRecognizer[Any]:
    """The base model, with the vocabulary and the bans of any adapter that it starts from."""
    recognizer: BaseRecognizer[Any] = build("model", config["model"])
    start_from = getattr(adapter, "start_from", None)
    start = Path(start_from or recognizer.name).expanduser()
    if start_from:
        recognizer.load_vocabulary(start)
        log.info(f"Starting from {start_from}: the base model of this run's scores includes it.")
    origin = Origin.read(start)
    recognizer.recall(origin.taught)
    made_to = origin.model_options.get("task", recognizer.task)
    if made_to == "translate" and not config["model"].get("task"):
        raise EartuneError(
            f"{start} was made to translate. Set model.task=translate if the transcripts are "
            "English translations, or model.task=transcribe if they are not."
        )
    return recognizer


def label_data(
    data: SpeechDataModule,
    run: Run,
    recognizer: BaseRecognizer[Any],
    normalizer: Normalizer,
    trainer: Trainer,
) -> None:
    """Read the corpora, and label them for this model.

    A run that has begun keeps the split, languages, labels and vocabulary that it worked out then,
    even if today's code would find others.
    """
    folder, config = run.folder, run.config
    past = RecordedPast.of_run(folder, config)
    detected = (folder.read_provenance() or past.provenance).get("detected_languages")
    detector = LanguageDetector(trainer.strategy.root_device, detected)
    labels = folder.read_labels() if folder.has_begun() else []
    batch_size = data.eval_batch_size.clips
    restyler = Restyler(recognizer, normalizer, trainer, batch_size, config["model"], labels)
    vocabulary = next(folder.adapters_path.glob("[!.]*/tokenizer_config.json"), None)
    if vocabulary and folder.has_begun() and not recognizer.has_vocabulary:
        recognizer.load_vocabulary(vocabulary.parent)
    data.load(recognizer, past, detector, restyler)
    _name_problems(data.problems)
    _check_batch_counts(trainer, data)


def build_module(
    config: Config,
    parts: Mapping[str, Any],
    recognizer: BaseRecognizer[Any],
    data: SpeechDataModule,
    normalizer: Normalizer,
    trainer: Trainer,
) -> SpeechModule:
    """The LightningModule, which puts the adapter into the model."""
    on_cpu = trainer.strategy.root_device.type == "cpu"
    may_choose_precision = config["trainer"].get("precision") == "auto"
    optimizer = build_partial("optimizer", config["optimizer"])
    module: SpeechModule = build(
        "module",
        config["module"],
        recognizer=recognizer,
        optimizer=_fused(optimizer, trainer),
        scheduler=build_partial("scheduler", config["scheduler"]),
        normalizer=normalizer,
        monitor=f"val/{_monitored_rate(config, data, recognizer.limits)}",
        monitored_set=data.monitored_name,
        seed=config["seed"],
        bf16_steps=on_cpu and may_choose_precision and gains_from_bf16(recognizer.model),
        **parts,
        **config["objective"],
    )
    return module


def build_scorer(
    config: Config, module: SpeechModule, data: SpeechDataModule, trainer: Trainer
) -> Scorer:
    recognizer, adapter, baselines = module.recognizer, module.adapter, None
    is_plain = type(adapter) is FullFineTuning or (
        type(adapter) is Lora and not (adapter.start_from or adapter.peft_options)
    )
    if is_plain and type(module) is SpeechModule and not recognizer.has_blank_head:
        # Until its first step, such a model is the base model.
        settings = config["model"], trainer.precision, trainer.strategy.root_device.type
        baselines = BaselineCache(recognizer, data.final_set, settings)
    drift_clips = int(config["scoring"].get("drift_clips", 0))
    clips = read_general_clips(recognizer, data, module.replay, drift_clips)
    general = GeneralSpeech(module, clips, data.eval_batch_size.clips)
    return Scorer(module, data, general, trainer, baselines)


def build_callbacks(config: Config, monitor: str = "val/wer") -> list[Callback]:
    callbacks = []
    for name, node in (config.get("callbacks") or {}).items():
        if node is None:
            continue
        automatic = isinstance(node, Mapping) and node.get("monitor") == "auto"
        callback = build(f"callbacks.{name}", node, **({"monitor": monitor} if automatic else {}))
        if not isinstance(callback, Callback):
            raise EartuneError(
                f"callbacks.{name} makes a {type(callback).__name__}, which is no Lightning "
                "callback. Point its _target_ at a subclass of lightning.pytorch.Callback."
            )
        callbacks.append(callback)
    return callbacks


def _build_if_set(config: Config, key: str) -> Any:
    return build(key, config[key]) if config.get(key) else None


def _check_batch_counts(trainer: Trainer, data: SpeechDataModule) -> None:
    """Lightning finds these only once the run has started."""
    batches = data.batches_per_epoch(trainer.world_size)
    val_batches = min(data.evaluation_batch_count(s, trainer.world_size) for s in data.val_sets)
    for key, count in (("limit_train_batches", batches), ("limit_val_batches", val_batches)):
        if (limit := getattr(trainer, key)) and not limited_batches(count, limit):
            raise EartuneError(
                f"trainer.{key}={limit} leaves none of the {count} batches. Give a larger "
                "fraction, or a whole number of batches."
            )
    batches = limited_batches(batches, trainer.limit_train_batches)
    interval = trainer.val_check_interval
    if isinstance(interval, int) and interval > batches and trainer.check_val_every_n_epoch:
        raise EartuneError(
            f"trainer.val_check_interval={interval} is more than the {batches} batches of an "
            "epoch. Lower it, or count across epochs with trainer.check_val_every_n_epoch=null."
        )


def _build_metrics(config: Config) -> list[Metric]:
    metrics = []
    for name, node in own_metrics(config).items():
        key, options = f"scoring.metrics.{name}", dict(node) if isinstance(node, Mapping) else {}
        direction, normalized = options.pop("direction", None), options.pop("normalized", True)
        if name in BUILT_IN_FIGURES or not str(name).isidentifier():
            raise EartuneError(f"{key} needs another name: one word that no built-in figure has.")
        if direction not in ("min", "max"):
            raise EartuneError(
                f"{key} must say whether higher or lower is better, as in "
                f"+{key}={{_target_:package.function,direction:max}} (or min)."
            )
        function = build_partial(key, options)
        with naming_mistakes(key, options):
            inspect.signature(function).bind([], [])
        metrics.append(Metric(name, function, direction, normalized))
    choices = ["auto", *ERROR_RATES, *own_metrics(config)]
    if (monitor := config["scoring"]["monitor"]) not in choices:
        raise EartuneError(f"scoring.monitor={monitor} is not one of {', '.join(choices)}.")
    return metrics


def try_out_optimizer(config: Config) -> None:
    """Refuse a bad optimiser or scheduler now: Lightning makes them only once training starts."""
    make_optimizer = build_partial("optimizer", config["optimizer"])
    with naming_mistakes("optimizer", config["optimizer"]):
        optimizer = make_optimizer([torch.zeros(1, requires_grad=True)])
    with naming_mistakes("scheduler", config["scheduler"]):
        make_scheduler(build_partial("scheduler", config["scheduler"]), optimizer, total_steps=1)


def _fused(make_optimizer: Any, trainer: Trainer) -> Any:
    """Step all tensors in one call, unless a loss scaler would then leave the gradients scaled."""
    if getattr(trainer.precision_plugin, "scaler", None):
        is_asked_for = make_optimizer.keywords.get("fused")
        return partial(make_optimizer, fused=False) if is_asked_for else make_optimizer
    is_adamw = make_optimizer.func is torch.optim.AdamW
    has_chosen = {"fused", "foreach"} & make_optimizer.keywords.keys()
    return partial(make_optimizer, fused=True) if is_adamw and not has_chosen else make_optimizer


def _monitored_rate(config: Config, data: SpeechDataModule, limits: ModelLimits) -> str:
    scoring = config["scoring"]
    if scoring["monitor"] != "auto":
        return str(scoring["monitor"])
    if translates(config) and "chrf" in own_metrics(config):
        log.info(
            "A translation can be right in many wordings, so chrF is monitored instead of WER."
        )
        return "chrf"
    clips = data.monitored_set
    if lacks_spaces(utterance.text for utterance in clips.utterances):
        log.info("This script has no spaces between words, so CER is monitored instead of WER.")
        return "cer"
    # One wrong token spoils a word, so WER would stay near 100% while the model learns.
    labels = [clips.label(utterance) for utterance in clips.utterances]
    tokens = sum(map(limits.count_tokens, labels)) - len(labels) * limits.count_tokens("")
    tokens_per_word = tokens / max(sum(len(label.split()) for label in labels), 1)
    if tokens_per_word > (scoring.get("max_tokens_per_word") or math.inf):
        log.info(f"A word takes {tokens_per_word:.0f} tokens, so CER is monitored instead of WER.")
        return "cer"
    return "wer"


def _name_problems(problems: list[Problem]) -> None:
    for problem in sorted(problems, key=lambda problem: problem.usable)[:PROBLEMS_SHOWN]:
        log.warning(f"{problem.where}: {problem.problem}")
    if problems:
        unusable = sum(not problem.usable for problem in problems)
        log.warning(
            f"Problems with clips: {unusable} unusable, {len(problems) - unusable} only "
            "suspicious; all are in problems.jsonl. Training skips unusable clips."
        )
