"""The objects that a training config describes."""

import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer

from eartune.adapters import FullFineTuning, Lora
from eartune.config import build, build_partial
from eartune.corpora import Problem
from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.recognizers.cpu_speed import gains_from_bf16
from eartune.scoring import lacks_spaces, make_normalizer
from eartune.training.baseline_cache import BaselineCache
from eartune.training.datamodule import SpeechDataModule
from eartune.training.module import SpeechModule
from eartune.training.schedulers import make_scheduler
from eartune.training.scoring_passes import FinalScorer

log = logging.getLogger(__name__)

Config = Mapping[str, Any]
PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Trajectory:
    """Everything that decides which weights training passes through."""

    trainer: Trainer
    module: SpeechModule
    data: SpeechDataModule
    scorer: FinalScorer
    whole_model: bool

    def resume_facts(self) -> dict[str, Any]:
        data = self.data
        clips = data.fingerprints()
        return {
            "model.name (its weights)": self.module.recognizer.fingerprint,
            **{f"data.root or data.{role} (its clips)": clips[role] for role in clips},
            "data.language": self.languages(),
            "data.monitor": data.val_sets.index(data.monitored_set),
            "data.weight or data.extra (the weights)": [s.weight for s in data.sources],
            "trainer.devices (over all nodes)": self.trainer.world_size,
        }

    def languages(self) -> list[list[str]]:
        return [sorted(set(clips.languages.values())) for clips in self.data.train_sets]


def build_trainer(config: Config, folder: Path) -> Trainer:
    """It has no callbacks or loggers of ours yet: those need the model and the corpus."""
    options = dict(config["trainer"])
    if options.get("precision") == "auto":
        options["precision"] = _best_precision(options.get("accelerator", "auto"))
    try:
        trainer: Trainer = build(
            "trainer",
            options,
            default_root_dir=os.fspath(folder),
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,  # it duplicates validation clips
        )
    except MisconfigurationException as error:
        raise EartuneError(f"trainer: {error}") from error
    return trainer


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


def build_data(config: Config) -> SpeechDataModule:
    node = config["data"]
    if node.get("root") == os.fspath(DEMO_CORPUS) and node.get("train"):
        raise EartuneError(
            "data.train is set, but the other splits are the demo's: add data=corpus."
        )
    data: SpeechDataModule = build("data", node, seed=config["seed"])
    return data


def build_trajectory(config: Config, trainer: Trainer) -> Trajectory:
    seed = config["seed"]
    if not isinstance(seed, int) or not 0 <= seed <= sys.maxsize:
        raise EartuneError(f"seed={seed} must be a whole number, 0 or more.")
    # What is quick to refuse comes before the model is loaded.
    data = build_data(config)
    adapter = build("adapter", config["adapter"])
    optimizer = build_partial("optimizer", config["optimizer"])
    _try_out(optimizer, config)
    spec = config["scoring"]["normalizer"]
    if isinstance(spec, Mapping):
        spec = (build_partial if spec.get("_partial_") else build)("scoring.normalizer", spec)
    normalizer = make_normalizer(spec, data.drop_tags)

    recognizer = build("model", config["model"])
    if start_from := getattr(adapter, "start_from", None):
        recognizer.load_vocabulary(Path(start_from).expanduser())
        log.info(f"Starting from {start_from}: the base model of this run's scores includes it.")
    data.load(recognizer)
    _name_problems(data.problems)
    on_cpu = trainer.strategy.root_device.type == "cpu"
    may_choose_precision = config["trainer"].get("precision") == "auto"
    module = SpeechModule(
        recognizer,
        adapter,
        _fused(optimizer) if on_cpu and trainer.precision == "32-true" else optimizer,
        build_partial("scheduler", config["scheduler"]),
        normalizer,
        monitor=f"val/{_monitored_rate(config['scoring']['monitor'], data)}",
        monitored_set=data.monitored_name,
        seed=seed,
        bf16_steps=on_cpu and may_choose_precision and gains_from_bf16(recognizer.model),
        **config["objective"],
    )
    whole_model = isinstance(adapter, FullFineTuning)
    baselines = None
    if type(adapter) in (Lora, FullFineTuning) and not start_from and not recognizer.new_modules:
        # Until its first step, such a model is the base model.
        settings = config["model"], trainer.precision, trainer.strategy.root_device.type
        baselines = BaselineCache(recognizer, data.final_set, settings)
    return Trajectory(trainer, module, data, FinalScorer(module, data, baselines), whole_model)


def _try_out(make_optimizer: Any, config: Config) -> None:
    """Lightning builds these only once training starts, and would show a traceback."""
    try:
        optimizer = make_optimizer([torch.zeros(1, requires_grad=True)])
    except (TypeError, ValueError) as error:
        raise EartuneError(f"optimizer: {error}") from error
    try:
        make_scheduler(build_partial("scheduler", config["scheduler"]), optimizer, total_steps=1)
    except (TypeError, ValueError) as error:
        raise EartuneError(f"scheduler: {error}") from error


def _fused(make_optimizer: Any) -> Any:
    """One call for all tensors. Not under mixed precision, where Lightning would refuse to clip."""
    is_adamw = make_optimizer.func is torch.optim.AdamW
    has_chosen = {"fused", "foreach"} & make_optimizer.keywords.keys()
    return partial(make_optimizer, fused=True) if is_adamw and not has_chosen else make_optimizer


def _best_precision(accelerator: str) -> str:
    if accelerator not in ("auto", "gpu", "cuda") or not torch.cuda.is_available():
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def _monitored_rate(choice: str, data: SpeechDataModule) -> str:
    if choice in ("wer", "cer"):
        return choice
    if choice != "auto":
        raise EartuneError(f"scoring.monitor={choice} is not one of auto, wer, cer.")
    if lacks_spaces(utterance.text for utterance in data.monitored_set.utterances):
        log.info("This script has no spaces between words, so CER is monitored instead of WER.")
        return "cer"
    return "wer"


def _name_problems(problems: list[Problem]) -> None:
    for problem in sorted(problems, key=lambda problem: problem.usable)[:PROBLEMS_SHOWN]:
        log.warning(f"{problem.where}: {problem.problem}")
    if problems:
        unusable = sum(not problem.usable for problem in problems)
        log.warning(
            f"Problems with clips: {unusable} unusable, {len(problems) - unusable} only "
            "suspicious; all are in problems.jsonl. Training skips unusable clips; evaluation "
            "scores every clip."
        )
