"""Adapter folders on disk, and trainable weights in memory."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from eartune.errors import EartuneError

BASE_WEIGHTS_FILE = "base_weights.safetensors"  # those that a user has unfrozen, if any


def adapted_model(module: nn.Module, *, whole_model: bool = False) -> PeftModel | PreTrainedModel:
    """The PEFT model inside `module`; or, only if asked for, a whole transformers model."""
    kinds = (PeftModel, PreTrainedModel) if whole_model else (PeftModel,)
    for child in module.modules():
        if isinstance(child, kinds):
            return child
    raise EartuneError(
        f"{type(module).__name__} holds no PEFT model, so there is no adapter to save. Wrap the "
        "model with peft.get_peft_model, or pass whole_model=True to save a whole transformers one."
    )


def save_adapter(model: PeftModel | PreTrainedModel, folder: Path) -> None:
    with system_errors_of_safetensors(folder):
        if isinstance(model, PeftModel):
            vars(model)["create_or_update_model_card"] = _write_no_model_card
            # Left to decide, PEFT asks the hub whether the vocabulary grew.
            model.save_pretrained(str(folder), save_embedding_layers=False)
            if unfrozen := unfrozen_base_weights(model):
                save_file(unfrozen, folder / BASE_WEIGHTS_FILE)
        else:
            model.save_pretrained(folder)


def _write_no_model_card(_folder: str) -> None:
    """PEFT's would have every field blank, and take longer to write than a small adapter."""


@contextmanager
def system_errors_of_safetensors(folder: Path) -> Iterator[None]:
    """It reports a full disk as its own error, with the system's code only in the text."""
    try:
        yield
    except SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(folder)) from error
        raise


def unfrozen_base_weights(module: nn.Module) -> dict[str, Tensor]:
    """The model's trainable weights that PEFT doesn't save: those unfrozen by hand."""
    if not isinstance(module, PeftModel):
        return {}
    weights = module.state_dict(keep_vars=True)
    saved = set(get_peft_model_state_dict(module, weights, save_embedding_layers=False).values())
    return {
        name: weight.detach().cpu()
        for name, weight in module.named_parameters()
        if weight.requires_grad and weight not in saved
    }


def trainable_weights(module: nn.Module) -> dict[str, Tensor]:
    return {
        name: parameter.detach().to("cpu", copy=True)
        for name, parameter in module.named_parameters()
        if parameter.requires_grad
    }


def check_trainable_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """A non-strict `load_state_dict` would not notice a trainable weight that is missing."""
    missing = [
        name
        for name, parameter in module.named_parameters()
        if parameter.requires_grad
        and (name not in weights or weights[name].shape != parameter.shape)
    ]
    if missing:
        raise EartuneError(
            f"The checkpoint lacks {len(missing)} of the model's trainable weights, such as "
            f"{missing[0]}. Restore it from a copy, or train into a new folder."
        )


def load_trainable_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    check_trainable_weights(module, weights)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                parameter.copy_(weights[name])


@contextmanager
def borrowed_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Use other trainable weights for a while, then put the present ones back."""
    present = trainable_weights(module)
    load_trainable_weights(module, weights)
    try:
        yield
    finally:
        load_trainable_weights(module, present)
