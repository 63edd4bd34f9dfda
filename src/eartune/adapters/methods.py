"""Ways to make a recogniser trainable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import nn

from eartune.adapters.fused_lora import fuse_lora_layers
from eartune.errors import EartuneError
from eartune.recognizers import Recognizer

TARGET_SCOPES = {"all": ".*", "encoder": r".*\.encoder\..*", "decoder": r".*\.decoder\..*"}


class AdapterMethod(Protocol):
    def attach(self, recognizer: Recognizer[Any]) -> nn.Module:
        """Change the recogniser's model in place, and return the module that holds it."""


@dataclass(frozen=True)
class Lora:
    """`targets` is `all`, `encoder`, `decoder`, or a list of layer names such as `q_proj`."""

    rank: int = 16
    alpha: float | None = None  # twice the rank
    dropout: float = 0.0
    targets: str | Sequence[str] = "all"
    use_dora: bool = False
    use_rslora: bool = False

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
        if recognizer.new_modules:
            options["modules_to_save"] = list(recognizer.new_modules)
        config = LoraConfig(**options)
        model = get_peft_model(recognizer.model, config, revision=recognizer.revision)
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
        return rf"{scope}\.({'|'.join(map(re.escape, names))})"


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
