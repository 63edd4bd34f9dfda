"""Reading an adapter folder, which may be a stranger's: nothing in it is run or imported."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

import torch
from peft import (
    PeftConfig,
    PeftModel,
    PeftType,
    get_peft_model,
    get_peft_model_state_dict,
    set_peft_model_state_dict,
)
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors.torch import load_file

from eartune.adapters.origin import BaseModel, Origin
from eartune.adapters.storage import BASE_WEIGHTS_FILE
from eartune.errors import EartuneError, damaged
from eartune.recognizers import BaseRecognizer

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILES = ("adapter_model.safetensors", "adapter_model.bin")


def is_adapter(folder: Path) -> bool:
    return (folder / CONFIG_FILE).exists()


class StoredAdapter:
    """An adapter on disk.

    Args:
        folder: As PEFT saves one.
        only_to_use: Whether it may be of any kind that PEFT loads, and bring weights of its base
            model. To be trained on or scaled, it must be a LoRA and no more.
    """

    def __init__(self, folder: Path, only_to_use: bool = False) -> None:
        self.folder, self._only_to_use = folder, only_to_use
        self.config = _read_config(folder)
        if not (only_to_use or self.config.peft_type == PeftType.LORA):
            raise EartuneError(
                f"{folder} is not a LoRA, DoRA or rsLoRA adapter, so it can't be trained on or "
                "scaled. `eartune export` merges it into a model, which model.name can then name."
            )
        named = BaseModel(str(self.config.base_model_name_or_path), self.config.revision)
        self.origin = Origin.read(folder)
        self.base_model = self.origin.base_model or named

    def attach(self, recognizer: BaseRecognizer[Any]) -> PeftModel:
        """Change the recogniser's model in place, and return the module that holds it."""
        model = self.attach_untrained(recognizer)
        self.load_into(model, recognizer.name)
        return model

    def attach_untrained(self, recognizer: BaseRecognizer[Any]) -> PeftModel:
        """Likewise, but with the weights that such an adapter starts from."""
        self.check_base(recognizer)
        recognizer.load_vocabulary(self.folder)
        self.config.base_model_name_or_path = None  # or PEFT warns of one that has only moved
        try:
            model = get_peft_model(recognizer.model, self.config)
        except (ValueError, TypeError, AttributeError, ImportError, re.error) as error:
            raise self._misfit(recognizer.name, error) from error
        assert isinstance(model, PeftModel)
        return model

    def check_base(self, recognizer: BaseRecognizer[Any]) -> None:
        base = self.base_model
        if base.fingerprint:
            fits = base.fingerprint == recognizer.fingerprint
        else:  # only hub names can be compared, since a folder may be a copy
            is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", base.name)
            fits = not (is_hub_name and recognizer.revision) or base.name == recognizer.name
        if not fits:
            raise self._misfit(recognizer.name)

    def load_into(self, model: PeftModel, model_name: str) -> None:
        weights = _read_weights(_weights_path(self.folder))
        try:
            loaded: Any = set_peft_model_state_dict(model, weights)
            expected = get_peft_model_state_dict(model, save_embedding_layers=False)
        except (RuntimeError, KeyError, ValueError, TypeError) as error:
            raise self._misfit(model_name, error) from error
        # PEFT only warns of weights that are missing.
        if loaded.unexpected_keys or expected.keys() - weights.keys():
            raise self._misfit(model_name)
        if not self._only_to_use and (more := weights.keys() - expected.keys()):
            raise EartuneError(
                f"{self.folder} holds weights of its base model too, such as {min(more)}, so it "
                "can't be trained on or scaled. `eartune export` merges it into a model."
            )
        if (path := self.folder / BASE_WEIGHTS_FILE).exists():
            parameters = dict(model.named_parameters())
            for name, weight in _read_weights(path).items():
                if name not in parameters or parameters[name].shape != weight.shape:
                    raise self._misfit(model_name)
                # Trainable, so that a run which starts from this adapter saves it too.
                parameters[name].requires_grad_().data.copy_(weight)

    def _misfit(self, model_name: str, error: Exception | None = None) -> EartuneError:
        cause = f" (PEFT: {' '.join(str(error).split())[:300]})" if error else ""
        return EartuneError(
            f"The adapter {self.folder} was trained on {self.base_model.name}, and does not fit "
            f"the weights of {model_name}{cause}. Give the model that it was trained on."
        )


def merge_adapter(model: Any) -> None:
    """Fold the adapter into the model that it holds, which is then an ordinary one."""
    base = model.get_base_model()
    # Where the embeddings and the output layer share a weight, merging would change both.
    layers = (base.get_input_embeddings(), head) if (head := base.get_output_embeddings()) else ()
    if any(isinstance(layer, BaseTunerLayer) for layer in layers):
        stock_head = getattr(head, "base_layer", head)
        stock_head.weight = torch.nn.Parameter(stock_head.weight.detach().clone(), False)
        base.config.tie_word_embeddings = False
    try:
        model.merge_and_unload()
    except (NotImplementedError, ValueError) as error:
        raise EartuneError(
            f"PEFT can't merge this adapter into its model ({error}). Give one that it can."
        ) from error


def _weights_path(folder: Path) -> Path:
    if path := next((folder / name for name in WEIGHTS_FILES if (folder / name).exists()), None):
        return path
    raise EartuneError(f"{folder} has no {' or '.join(WEIGHTS_FILES)}. Copy the whole folder.")


def _read_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        weights = dict(torch.load(path, map_location="cpu", weights_only=True))
        if not all(isinstance(weight, torch.Tensor) for weight in weights.values()):
            raise TypeError("it holds more than tensors")
    except pickle.UnpicklingError as error:
        raise EartuneError(
            f"{path} is damaged, or holds more than tensors, which could run code. If you trust "
            "it, save it again with safe_serialization=True."
        ) from error
    except Exception as error:  # safetensors and the unpickler share no narrower class
        raise damaged(path, error) from error
    return weights


def _read_config(folder: Path) -> Any:
    path = folder / CONFIG_FILE
    if not is_adapter(folder):
        raise EartuneError(
            f"{folder} is no adapter: it has no {CONFIG_FILE}. Give one such as RUN/adapters/best."
        )
    _weights_path(folder)
    try:
        stored = json.loads(path.read_bytes())
        # With a Megatron config PEFT imports whichever module it names, and X-LoRA fetches others.
        if stored.get("megatron_config") or stored["peft_type"] == "XLORA":
            raise EartuneError(
                f"{path} names code or other adapters to load, which is never done. If you trust "
                "it, merge it with PEFT and give the merged model."
            )
        if stored["peft_type"] not in {kind.value for kind in PeftType}:
            raise EartuneError(f"{path} is of {stored['peft_type']!r}, which needs a newer PEFT.")
        config: Any = PeftConfig.from_pretrained(str(folder))
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise damaged(path, error) from error
    if config.is_prompt_learning:
        raise EartuneError(
            f"{path} is of a learnt prompt, which PEFT applies only to models of text. Give an "
            "adapter that changes weights, such as a LoRA."
        )
    config.task_type = None  # the wrappers for text tasks don't fit speech models
    return config
