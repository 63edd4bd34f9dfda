"""Ways to make a recogniser trainable."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Protocol, cast

from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import nn

from eartune.adapters.loading import StoredAdapter
from eartune.errors import EartuneError
from eartune.recognizers import BaseRecognizer

TARGET_PARTS = ("all", "encoder", "decoder")
OWN_NAMES = {
    "r": "rank",
    "lora_alpha": "alpha",
    "lora_dropout": "dropout",
    "target_modules": "targets",
}
REPEATABLE_STARTS = (True, False, "gaussian", "orthogonal", "pissa", "olora")


class AdapterMethod(Protocol):
    def attach(self, recognizer: BaseRecognizer[Any]) -> nn.Module:
        """Change the recogniser's model in place, and return the module that holds it."""


class Lora:
    """LoRA and its variants, by PEFT.

    Args:
        rank: Of each update.
        alpha: Scales the updates. By default, twice the rank.
        dropout: On the adapter's input.
        targets: `all`, `encoder`, `decoder`, or a list of layer names such as `q_proj`.
        use_dora: Whether to train each weight's length apart from its direction.
        use_rslora: Whether to divide `alpha` by the root of the rank, not by the rank.
        start_from: An earlier adapter's folder, made with the same settings.
        decoder_scale: Multiplies `alpha` in the decoder, where much of the forgetting happens.
        peft_options: Any other argument of PEFT's `LoraConfig`, such as `init_lora_weights`.
    """

    def __init__(
        self,
        rank: int = 16,
        alpha: float | None = None,
        dropout: float = 0.0,
        targets: str | Sequence[str] = "all",
        use_dora: bool = False,
        use_rslora: bool = False,
        start_from: str | None = None,
        decoder_scale: float = 0.5,
        **peft_options: Any,
    ) -> None:
        if not isinstance(rank, int) or rank < 1:
            raise EartuneError(f"adapter.rank={rank} must be a whole number, 1 or more.")
        if not 0 <= dropout < 1:
            raise EartuneError(f"adapter.dropout={dropout} must be from 0 to below 1.")
        if not isinstance(decoder_scale, int | float) or not decoder_scale > 0:
            raise EartuneError(
                f"adapter.decoder_scale={decoder_scale} must be above 0. To leave the decoder as "
                "it is, set adapter.targets=encoder."
            )
        _check_peft_options(peft_options)
        self.decoder_scale = decoder_scale
        self.rank, self.alpha, self.dropout, self.targets = rank, alpha, dropout, targets
        self.use_dora, self.use_rslora = use_dora, use_rslora
        self.start_from, self.peft_options = start_from, peft_options

    def attach(self, recognizer: BaseRecognizer[Any]) -> nn.Module:
        # No task_type: PEFT's sequence-to-sequence wrapper passes input_ids, which Whisper lacks.
        options: dict[str, Any] = {
            "r": self.rank,
            "lora_alpha": 2 * self.rank if self.alpha is None else self.alpha,
            "lora_dropout": self.dropout,
            "target_modules": self._target_pattern(recognizer),
            "use_dora": self.use_dora,
            "use_rslora": self.use_rslora,
            **self.peft_options,
        }
        decoder = path_of(recognizer.decoder, recognizer.model)
        if self.decoder_scale != 1 and decoder and self.targets != "encoder":
            in_decoder = {rf"{re.escape(decoder)}\..*": options["lora_alpha"] * self.decoder_scale}
            options["alpha_pattern"] = {**options.get("alpha_pattern", {}), **in_decoder}
        earlier = StoredAdapter(Path(self.start_from).expanduser()) if self.start_from else None
        if earlier:
            earlier.check_base(recognizer)
            _check_same_settings(earlier, options, recognizer.model)
            options["alpha_pattern"] = earlier.config.alpha_pattern  # or it would act otherwise
        if recognizer.new_modules:
            options["modules_to_save"] = [
                *recognizer.new_modules,
                *options.get("modules_to_save", ()),
            ]
        try:
            config = LoraConfig(**options)
            model = get_peft_model(recognizer.model, config, revision=recognizer.revision)
        except (ValueError, TypeError) as error:
            raise EartuneError(f"adapter: {error}") from error
        if earlier:
            earlier.load_into(cast(PeftModel, model), recognizer.name)
        return model

    def _target_pattern(self, recognizer: BaseRecognizer[Any]) -> str:
        """A pattern, because PEFT saves a list as a set, in an order that differs per process."""
        scope, names = ".*", list(recognizer.projections)
        if self.targets in ("encoder", "decoder"):
            part = recognizer.encoder if self.targets == "encoder" else recognizer.decoder
            scope = rf"{re.escape(path_of(part, recognizer.model))}\..*"
        elif self.targets != "all":
            names = [self.targets] if isinstance(self.targets, str) else list(self.targets)
        if not names or not set(names) <= set(recognizer.projections):
            raise EartuneError(
                f"adapter.targets={self.targets} is not one of {', '.join(TARGET_PARTS)}, nor a "
                f"list drawn from [{','.join(recognizer.projections)}]."
            )
        pattern = rf"{scope}\.({'|'.join(map(re.escape, names))})"
        if not _layers_matching(pattern, recognizer.model):
            raise EartuneError(
                f"{recognizer.name} has no layer for adapter.targets={self.targets}. Set it to all."
            )
        return pattern


def _check_peft_options(options: dict[str, Any]) -> None:
    for name in options:
        if name in OWN_NAMES:
            raise EartuneError(f"adapter.{name} is called adapter.{OWN_NAMES[name]} here.")
        if name not in {field.name for field in fields(LoraConfig)}:
            raise EartuneError(
                f"adapter.{name} is no setting of eartune's, nor of PEFT's LoraConfig."
            )
    if (start := options.get("init_lora_weights", True)) not in REPEATABLE_STARTS:
        raise EartuneError(
            f"adapter.init_lora_weights={start} changes the base model in a way that loading the "
            f"adapter would not repeat. Use one of {', '.join(map(str, REPEATABLE_STARTS))}."
        )


def path_of(part: nn.Module | None, model: nn.Module) -> str:
    """The dotted name of one of a model's parts. Empty for None."""
    return next((name for name, module in model.named_modules() if module is part), "")


def _layers_matching(pattern: str, model: nn.Module) -> list[str]:
    return [name for name, _ in model.named_modules() if re.fullmatch(pattern, name)]


def _check_same_settings(earlier: StoredAdapter, options: dict[str, Any], model: nn.Module) -> None:
    for option in ("r", "lora_alpha", "use_dora", "use_rslora", "target_modules"):
        stored, key = getattr(earlier.config, option), OWN_NAMES.get(option, option)
        is_same = stored == options[option]
        if option == "target_modules":
            # Another tool's list of targets is checked by the weights that it brings.
            is_same = isinstance(stored, set)
            with suppress(TypeError, re.error):
                layers = _layers_matching(options[option], model)
                is_same = is_same or _layers_matching(stored, model) == layers
        if not is_same:
            raise EartuneError(
                f"adapter.start_from={earlier.folder} was made with adapter.{key} of {stored}, "
                f"and this run has {options[option]}. Set it as it was."
            )


@dataclass(frozen=True)
class FullFineTuning:
    def attach(self, recognizer: BaseRecognizer[Any]) -> nn.Module:
        return cast(nn.Module, recognizer.model)


def set_adapter_dropout(model: nn.Module, probability: float) -> None:
    layers = [layer for layer in model.modules() if isinstance(layer, LoraLayer)]
    if not layers:
        raise EartuneError("Adapter dropout can't be set: the model has no LoRA layers.")
    for layer in layers:
        # Replaced, not adjusted: at a dropout of 0 PEFT puts an Identity here.
        for name, old in list(layer.lora_dropout.items()):
            layer.lora_dropout[name] = nn.Dropout(probability).train(old.training)
