"""From a run, a sweep, an adapter, an exported folder or a hub name to a model that listens."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from eartune.adapters.half_precision import MergedWeights
from eartune.adapters.loading import StoredAdapter, is_adapter, merge_adapter
from eartune.adapters.origin import Origin
from eartune.devices import HALF_TYPES, check_gpu, was_given_gpus
from eartune.errors import EartuneError
from eartune.inference.formats import WHISPER_FORMATS
from eartune.inference.formats.base import WhisperFormat
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.base import BaseListener
from eartune.recognizers.families import advice_for, family_of
from eartune.recognizers.model_files import fetch_model
from eartune.report.ranking import winner_of
from eartune.runs import RunFolder
from eartune.runs.folder import SWEEP_FILE
from eartune.runs.training_clips import TrainingClips
from eartune.scoring.normalizers import NORMALIZER_NAMES, Normalizer, choose_normalizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelSource:
    """Where a model is, and what is known of it. Finding one loads no weights into memory."""

    name: str  # a folder or a hub name
    origin: Origin
    run: RunFolder | None  # the one that it lies in

    @classmethod
    def find(cls, model: str | os.PathLike[str], *, trained: bool = False) -> "ModelSource":
        """With `trained`, a run gives its last weights where it would stand for its base model."""
        folder = Path(model).expanduser()
        if not folder.is_dir():
            name = os.fspath(model)  # which may be an export that was uploaded
            return cls(name, Origin.read(fetch_model(name).folder), None)
        if (folder / SWEEP_FILE).exists():
            folder = winner_of(folder)
        run = RunFolder(folder)
        if summary := run.read_summary():
            ended_with_last = summary.finished and summary.adapter == "adapters/last"
            takes_last = ended_with_last or (trained and summary.stands_for_base)
            folder = run.adapters_path / ("last" if takes_last else "best")
            if summary.forgetting and summary.forgetting["refused"] and not trained:
                raise EartuneError(
                    f"The forgetting guard refused every adapter of {model}. Use its base model, "
                    f"try `eartune rescale`, or name {folder} to use that all the same."
                )
            if summary.stands_for_base and not trained:
                log.warning(f"{model} stands for its base model, which its training did not beat.")
            if not any(folder.glob("*.safetensors")) and (summary.best or summary.finished):
                raise run.missing(folder)
            if not folder.is_dir():
                raise EartuneError(
                    f"The run {model} has no best adapter yet (it is {summary.status}). Let it "
                    "reach a validation, or name one of the folders in its adapters/."
                )
        elif cell := next(folder.glob("*/summary.json"), None):
            raise EartuneError(
                f"{model} holds several runs. Name one, such as {cell.parent}; "
                "`eartune compare` ranks them."
            )
        run = RunFolder(folder.resolve().parent.parent)
        return cls(str(folder), Origin.read(folder), run if run.summary_path.exists() else None)

    @property
    def language(self) -> str | None:
        """The one that it was trained on, if there was only one."""
        return self.origin.languages[0] if len(self.origin.languages) == 1 else None

    @cached_property
    def training_clips(self) -> TrainingClips:
        is_folder = Path(self.name).is_dir()
        return TrainingClips.read(Path(self.name) if is_folder else fetch_model(self.name).folder)

    @property
    def scoring(self) -> tuple[str, bool]:
        """The name of the normaliser that its run scored with, and whether that dropped tags."""
        config = self.run and self.run.read_config()
        if self.origin.normalizer or not config:
            return self.origin.normalizer or "default", self.origin.drop_tags
        spec = config["scoring"]["normalizer"]
        name = spec if isinstance(spec, str) else str(spec.get("_target_"))
        return name, bool(config["data"]["drop_tags"])

    @property
    def tools_format(self) -> WhisperFormat | None:
        """Its format, if it was exported for another tool than transformers."""
        return next((f for f in WHISPER_FORMATS if Path(self.name, f.weights_file).exists()), None)

    def normalizer(
        self, given: str | Callable[[str], str] | None, drop_tags: bool | None
    ) -> Normalizer:
        """The `given` one, or else the one that its run scored with."""
        name, dropped_tags = self.scoring
        if not given and name not in NORMALIZER_NAMES:
            raise EartuneError(
                f"The run scored with a normaliser of its own, {name}. Name that with "
                "--normalizer, or give --normalizer default."
            )
        return choose_normalizer(name, dropped_tags if drop_tags is None else drop_tags, given)

    def choose_precision(self, asked: str | None) -> str:
        """Lightning's name for the precision to score in: `asked`, else that of the model's run."""
        if asked not in (None, "32-true", *HALF_TYPES):
            raise EartuneError(f"--precision {asked} is not 32-true, {' or '.join(HALF_TYPES)}.")
        stored = ((self.run and self.run.read_provenance()) or {}).get("precision")
        if asked or stored not in HALF_TYPES:
            return asked or "32-true"
        log.info(
            f"Scoring in {stored}, as the run did. A CPU may be faster with --precision 32-true."
        )
        return str(stored)

    def listen(
        self,
        base: str | None = None,
        beams: int = 1,
        device: str = "auto",
        precision: str = "32-true",
        window: str = "full",
        terms: Sequence[str] = (),
        language: str | None = None,
    ) -> BaseListener[Any]:
        """`language` is that of the speech, for a model that has to load weights for it."""
        if window not in ("full", "cached"):
            raise EartuneError(f"--window {window} is not full or cached.")
        if beams < 1:
            raise EartuneError(f"--beams {beams} must be 1 or more.")
        place = usable_device(device)
        if exported := self.tools_format:
            if window != "full":
                raise EartuneError(f"{exported.tool} has only the full window: drop --window.")
            exported.check_installed()
            listener = exported.listener(Path(self.name), beams, place, self.origin)
            listener.language = self.language
            return _favouring(terms, listener)
        recognizer, adapted = self.load(base, window, language)
        if precision in HALF_TYPES:
            recognizer.choose_window(place)  # which otherwise waits until a short window is used
            MergedWeights(recognizer.model, HALF_TYPES[precision]).install()
        elif adapted is not None:
            merge_adapter(adapted)
        if beams > 1 and not recognizer.takes_beams:
            raise EartuneError(f"{self.name} only decodes greedily: drop --beams.")
        recognizer.beams = beams
        nn.Module.to(recognizer.model, place)
        return _favouring(terms, recognizer)

    def listen_quickly(
        self,
        base: str | None,
        device: str,
        beams: int = 1,
        terms: Sequence[str] = (),
        language: str | None = None,
    ) -> BaseListener[Any]:
        """At the cached window, if the model has one: for hours of audio that are not scored."""
        window = "full" if self.tools_format else "cached"
        return self.listen(base, beams, device, window=window, terms=terms, language=language)

    def load(
        self, base: str | None = None, window: str = "full", language: str | None = None
    ) -> tuple[BaseRecognizer[Any], nn.Module | None]:
        """The recogniser and, if it has an adapter, the module that holds it unmerged."""
        if exported := self.tools_format:
            raise EartuneError(
                f"{self.name} is for {exported.tool}. Give the run that it came from."
            )
        adapted = None
        if is_adapter(Path(self.name)):
            adapter = StoredAdapter(Path(self.name), only_to_use=True)
            recognizer = load_base(adapter, base, window)
            adapted = adapter.attach(recognizer)
        elif base:
            raise EartuneError(f"{self.name} is a whole model and no adapter: drop --base.")
        else:
            chosen = None if self.origin.languages else language  # a tuned model has its own
            recognizer = _load_recognizer(
                self.name, None, window, self.origin.model_options, chosen
            )
        recognizer.recall(self.origin.taught)
        if self.origin.languages:
            recognizer.language = self.language
        recognizer.check_can_write()
        recognizer.model.eval()
        return recognizer, adapted


def _favouring(terms: Sequence[str], listener: BaseListener[Any]) -> BaseListener[Any]:
    if terms:
        listener.favour(terms)
    return listener


def load_base(adapter: StoredAdapter, base: str | None, window: str) -> BaseRecognizer[Any]:
    options = adapter.origin.model_options
    if base:
        return _load_recognizer(base, None, window, options)
    try:
        return _load_recognizer(
            adapter.base_model.name, adapter.base_model.revision, window, options
        )
    except EartuneError as error:
        raise EartuneError(
            f"The base model of {adapter.folder} is not at hand; --base says where it is. {error}"
        ) from error


def _load_recognizer(
    name: str,
    revision: str | None,
    window: str,
    options: Mapping[str, str],
    language: str | None = None,
) -> BaseRecognizer[Any]:
    """Told by the model's own files, never by a run's config, whose `_target_` is code."""
    try:
        model_type = fetch_model(name, revision).model_type()
    except ValueError:
        raise EartuneError(
            f"{name} is no run, adapter or model: it has no summary.json, adapter_config.json or "
            "readable config.json. Give one of those folders, or a hub name."
        ) from None
    if not (family := family_of(model_type)):
        raise EartuneError(f"{name} is a {model_type} model. {advice_for(model_type)}")
    kind: type[BaseRecognizer[Any]] = family.recognizer_class()
    if foreign := sorted(options.keys() - set(kind.stored_options)):
        raise EartuneError(
            f"The adapter was trained with model.{foreign[0]}, which {name} doesn't take. Give the "
            "model that it was trained on."
        )
    return kind.open(name, revision, window, language, **options)


def usable_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if was_given_gpus() else "cpu"
    if name.startswith("cuda") and was_given_gpus():
        check_gpu(torch.device("cuda"), use_the_cpu="--device cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise EartuneError(f"--device {name} can't be used ({cause}). Try cpu.") from None
