"""The objects that a training config describes."""

import inspect
import logging
import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger, WandbLogger

from eartune.adapters import FullFineTuning, Lora, Origin
from eartune.batching.buckets import limited_batches
from eartune.config import RunRequest, build, build_partial, naming_mistakes
from eartune.corpora import ModelLimits, Problem, audio_fingerprint
from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.evaluation import BUILT_IN_FIGURES
from eartune.fit.baseline_cache import BaselineCache
from eartune.fit.final_scores import FinalScorer
from eartune.fit.general_speech import GeneralSpeech, read_general_clips
from eartune.fit.restyler import Restyler
from eartune.language_detection import LanguageDetector
from eartune.recognizers.cpu_speed import gains_from_bf16
from eartune.runs.folder import SWEEP_FILE, RunFolder
from eartune.runs.past import RecordedPast
from eartune.runs.settings import Config, own_metrics, translates
from eartune.scoring import lacks_spaces, make_normalizer
from eartune.scoring.metrics import ERROR_RATES, Metric
from eartune.training.datamodule import SpeechDataModule
from eartune.training.module import SpeechModule
from eartune.training.schedulers import make_scheduler

log = logging.getLogger(__name__)

PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Trajectory:
    """Everything that decides which weights training passes through."""

    trainer: Trainer
    module: SpeechModule
    data: SpeechDataModule
    scorer: FinalScorer
    whole_model: bool
    restyled_labels: Sequence[Mapping[str, str]]

    def resume_facts(self) -> dict[str, Any]:
        data = self.data
        clips, audio = data.fingerprints(), data.fingerprints(audio_fingerprint)
        return {
            "model.name (its weights)": self.module.recognizer.fingerprint,
            **{f"data.root or data.{role} (its clips)": clips[role] for role in clips},
            **{f"data.root or data.{role} (its audio)": audio[role] for role in audio},
            "data.language": self.languages(),
            "data.monitor": data.val_sets.index(data.monitored_set),
            "data.weight or data.extra (the weights)": [s.weight for s in data.sources],
            "replay.root (its clips)": self.scorer.general.clips.fingerprint(),
            "trainer.devices (over all nodes)": self.trainer.world_size,
        }

    def languages(self) -> list[list[str]]:
        return [sorted(set(clips.languages.values())) for clips in self.data.train_sets]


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


def build_loggers(request: RunRequest, run_id: str) -> list[Logger]:
    """Make the config's loggers, writing into the run's folder unless it says otherwise."""
    path = request.folder.path.resolve()
    sweep_name = path.parent.name if (path.parent / SWEEP_FILE).exists() else None
    loggers = []
    for name, node in (request.config.get("logger") or {}).items():
        if node is None:
            continue
        defaults: dict[str, str | None] = {"save_dir": os.fspath(path)}
        kind = build_partial(f"logger.{name}", node).func
        if isinstance(kind, type) and issubclass(kind, WandbLogger):
            defaults |= {"id": run_id, "name": path.name, "group": sweep_name}
        unset = {key: value for key, value in defaults.items() if node.get(key) is None}
        loggers.append(build(f"logger.{name}", node, **unset))
    return loggers


def build_data(config: Config) -> SpeechDataModule:
    node = config["data"]
    if node.get("root") == os.fspath(DEMO_CORPUS) and node.get("train"):
        raise EartuneError(
            "data.train is set, but the other splits are the demo's: add data=corpus."
        )
    data: SpeechDataModule = build("data", node, seed=config["seed"])
    return data


def build_trajectory(request: RunRequest, trainer: Trainer) -> Trajectory:
    """Load the model and the corpora, and make the LightningModule that trains one on the other."""
    config = request.config
    seed = config["seed"]
    if not isinstance(seed, int) or not 0 <= seed <= sys.maxsize:
        raise EartuneError(f"seed={seed} must be a whole number, 0 or more.")
    # What is quick to refuse comes before the model is loaded.
    data = build_data(config)
    adapter = build("adapter", config["adapter"])
    averaging = build("averaging", config["averaging"]) if config.get("averaging") else None
    replay = build("replay", config["replay"]) if config.get("replay") else None
    optimizer = build_partial("optimizer", config["optimizer"])
    spec = config["scoring"]["normalizer"]
    if isinstance(spec, Mapping):
        spec = (build_partial if spec.get("_partial_") else build)("scoring.normalizer", spec)
    normalizer = make_normalizer(spec, data.drop_tags)
    metrics = _build_metrics(config)
    module_class = build_partial("module", config["module"]).func
    if not (isinstance(module_class, type) and issubclass(module_class, SpeechModule)):
        raise EartuneError(
            f"module._target_={config['module']['_target_']} must be a subclass of "
            "eartune.training.module.SpeechModule."
        )

    recognizer = build("model", config["model"])
    if start_from := getattr(adapter, "start_from", None):
        recognizer.load_vocabulary(Path(start_from).expanduser())
        log.info(f"Starting from {start_from}: the base model of this run's scores includes it.")
    _follow_origin(config, recognizer, Path(start_from or recognizer.name).expanduser())
    past = RecordedPast.of_run(request.folder, config)
    _follow_earlier_start(request.folder, past, recognizer, data, trainer)
    labels = request.folder.read_labels() if request.folder.has_begun() else []
    restyler = Restyler(
        recognizer, normalizer, trainer, data.eval_batch_size, config["model"], labels
    )
    data.load(recognizer, past, restyler)
    general_clips = read_general_clips(
        recognizer, data, replay, int(config["scoring"].get("drift_clips", 0))
    )
    _name_problems(data.problems)
    _check_batch_counts(trainer, data)
    on_cpu = trainer.strategy.root_device.type == "cpu"
    may_choose_precision = config["trainer"].get("precision") == "auto"
    module = build(
        "module",
        config["module"],
        recognizer=recognizer,
        adapter=adapter,
        optimizer=_fused(optimizer) if on_cpu and trainer.precision == "32-true" else optimizer,
        scheduler=build_partial("scheduler", config["scheduler"]),
        normalizer=normalizer,
        metrics=metrics,
        monitor=f"val/{_monitored_rate(config, data, recognizer.limits)}",
        monitored_set=data.monitored_name,
        seed=seed,
        bf16_steps=on_cpu and may_choose_precision and gains_from_bf16(recognizer.model),
        averaging=averaging,
        replay=replay,
        **config["objective"],
    )
    whole_model = isinstance(adapter, FullFineTuning)
    baselines = None
    is_plain = type(module) is SpeechModule and type(adapter) in (Lora, FullFineTuning)
    if is_plain and not (
        start_from or recognizer.has_blank_head or getattr(adapter, "peft_options", None)
    ):
        # Until its first step, such a model is the base model.
        settings = config["model"], trainer.precision, trainer.strategy.root_device.type
        baselines = BaselineCache(recognizer, data.final_set, settings)
    general = GeneralSpeech(module, general_clips, data.eval_batch_size.clips)
    scorer = FinalScorer(module, data, general, baselines)
    return Trajectory(trainer, module, data, scorer, whole_model, restyler.lines)


def _follow_origin(config: Config, recognizer: Any, start: Path) -> None:
    """Take over what the adapter or the model that the run starts from was taught."""
    origin = Origin.read(start)
    recognizer.recall(origin.taught)
    made_to = origin.model_options.get("task", recognizer.task)
    if made_to == "translate" and not config["model"].get("task"):
        raise EartuneError(
            f"{start} was made to translate. Set model.task=translate if the transcripts are "
            "English translations, or model.task=transcribe if they are not."
        )


def _follow_earlier_start(
    folder: RunFolder, past: RecordedPast, recognizer: Any, data: SpeechDataModule, trainer: Trainer
) -> None:
    """A run that has begun keeps what it worked out then, even if today's code would differ."""
    detected = (folder.read_provenance() or past.provenance).get("detected_languages")
    data.detector = LanguageDetector(trainer.strategy.root_device, detected)
    data.samples_validation = past.provenance.get("samples_validation", True)
    data.inherited = past.inherited
    stored = next(folder.adapters_path.glob("[!.]*/tokenizer_config.json"), None)
    if stored and folder.has_begun() and not getattr(recognizer, "has_vocabulary", True):
        recognizer.load_vocabulary(stored.parent)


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


def _fused(make_optimizer: Any) -> Any:
    """Step all tensors in one call. Under mixed precision, Lightning would then refuse to clip."""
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
