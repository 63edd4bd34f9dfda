"""Ways to make a recogniser trainable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast

from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import nn

from eartune.adapters.fused_lora import fuse_lora_layers
from eartune.adapters.loading import StoredAdapter
from eartune.errors import EartuneError
from eartune.recognizers import Recognizer

TARGET_SCOPES = {"all": ".*", "encoder": r".*\.encoder\..*", "decoder": r".*\.decoder\..*"}


class AdapterMethod(Protocol):
    def attach(self, recognizer: Recognizer[Any]) -> nn.Module:
        """Change the recogniser's model in place, and return the module that holds it."""


@dataclass(frozen=True)
class Lora:
    """`targets` is `all`, `encoder`, `decoder`, or a list of layer names such as `q_proj`.

    `start_from` is an earlier adapter's folder, made with the same settings.
    """

    rank: int = 16
    alpha: float | None = None  # twice the rank
    dropout: float = 0.0
    targets: str | Sequence[str] = "all"
    use_dora: bool = False
    use_rslora: bool = False
    start_from: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.rank, int) or self.rank < 1:
            raise EartuneError(f"adapter.rank={self.rank} must be a whole number, 1 or more.")
        if not 0 <= self.dropout < 1:
            raise EartuneError(f"adapter.dropout={self.dropout} must be from 0 to below 1.")

    def attach(self, recognizer: Recognizer[Any]) -> nn.Module:
        # No task_type: PEFT's sequence-to-sequence wrapper passes input_ids, which Whisper lacks.
        options: dict[str, Any] = {
            "r": self.rank,
            "lora_alpha": 2 * self.rank if self.alpha is None else self.alpha,
            "lora_dropout": self.dropout,
            "target_modules": self._target_pattern(recognizer),
            "use_dora": self.use_dora,
            "use_rslora": self.use_rslora,
        }
        earlier = StoredAdapter(Path(self.start_from).expanduser()) if self.start_from else None
        if earlier:
            earlier.check_base(recognizer)
            _check_same_settings(earlier, options)
        if recognizer.new_modules:
            options["modules_to_save"] = list(recognizer.new_modules)
        config = LoraConfig(**options)
        model = get_peft_model(recognizer.model, config, revision=recognizer.revision)
        if earlier:
            earlier.load_into(cast(PeftModel, model), recognizer.name)
        fuse_lora_layers(model)
        return model

    def _target_pattern(self, recognizer: Recognizer[Any]) -> str:
        """A pattern, because PEFT saves a list as a set, in an order that differs per process."""
        if isinstance(self.targets, str) and self.targets in TARGET_SCOPES:
            scope, names = TARGET_SCOPES[self.targets], list(recognizer.projections)
        else:
            scope = TARGET_SCOPES["all"]
            names = [self.targets] if isinstance(self.targets, str) else list(self.targets)
        if not names or not set(names) <= set(recognizer.projections):
            raise EartuneError(
                f"adapter.targets={self.targets} is not one of {', '.join(TARGET_SCOPES)}, nor a "
                f"list drawn from [{','.join(recognizer.projections)}]."
            )
        pattern = rf"{scope}\.({'|'.join(map(re.escape, names))})"
        if not any(re.fullmatch(pattern, name) for name, _ in recognizer.model.named_modules()):
            raise EartuneError(
                f"{recognizer.name} has no layer for adapter.targets={self.targets}. Set it to all."
            )
        return pattern


def _check_same_settings(earlier: StoredAdapter, options: dict[str, Any]) -> None:
    keys = {"r": "rank", "lora_alpha": "alpha", "use_dora": "use_dora", "use_rslora": "use_rslora"}
    for option, key in {**keys, "target_modules": "targets"}.items():
        stored = getattr(earlier.config, option)
        # Another tool's list of targets is checked by the weights that it brings.
        if stored != options[option] and not isinstance(stored, set):
            raise EartuneError(
                f"adapter.start_from={earlier.folder} was made with adapter.{key} of {stored}, "
                f"and this run has {options[option]}. Set it as it was."
            )


@dataclass(frozen=True)
class FullFineTuning:
    def attach(self, recognizer: Recognizer[Any]) -> nn.Module:
        return recognizer.model


def set_adapter_dropout(model: nn.Module, probability: float) -> None:
    layers = [layer for layer in model.modules() if isinstance(layer, LoraLayer)]
    if not layers:
        raise EartuneError("Adapter dropout can't be set: the model has no LoRA layers.")
    for layer in layers:
        # Replaced, not adjusted: at a dropout of 0 PEFT puts an Identity here.
        for name, old in list(layer.lora_dropout.items()):
            layer.lora_dropout[name] = nn.Dropout(probability).train(old.training)
