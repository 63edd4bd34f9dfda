"""Reading an adapter folder, which may be a stranger's: nothing in it is unpickled or imported."""

import json
import re
from pathlib import Path
from typing import Any

from peft import (
    LoraConfig,
    PeftModel,
    get_peft_model,
    get_peft_model_state_dict,
    set_peft_model_state_dict,
)
from safetensors import SafetensorError
from safetensors.torch import load_file

from eartune.adapters.origin import BaseModel, Origin
from eartune.adapters.storage import BASE_WEIGHTS_FILE
from eartune.errors import EartuneError, damaged
from eartune.recognizers import BaseRecognizer

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"


def is_adapter(folder: Path) -> bool:
    return (folder / CONFIG_FILE).exists()


class StoredAdapter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = _read_config(folder)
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
        except (ValueError, TypeError, re.error) as error:
            raise self._misfit(recognizer.name) from error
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
        weights = _read_weights(self.folder / WEIGHTS_FILE)
        expected = get_peft_model_state_dict(model, save_embedding_layers=False)
        # PEFT only warns of weights that are missing.
        if {k: w.shape for k, w in weights.items()} != {k: w.shape for k, w in expected.items()}:
            raise self._misfit(model_name)
        set_peft_model_state_dict(model, weights)
        if (path := self.folder / BASE_WEIGHTS_FILE).exists():
            parameters = dict(model.named_parameters())
            for name, weight in _read_weights(path).items():
                if name not in parameters or parameters[name].shape != weight.shape:
                    raise self._misfit(model_name)
                # Trainable, so that a run which starts from this adapter saves it too.
                parameters[name].requires_grad_().data.copy_(weight)

    def _misfit(self, model_name: str) -> EartuneError:
        return EartuneError(
            f"The adapter {self.folder} was trained on {self.base_model.name}, and does not fit "
            f"the weights of {model_name}. Give the model that it was trained on."
        )


def merge_adapter(model: Any) -> None:
    """Fold the adapter into the model that it holds, which is then an ordinary one."""
    model.merge_and_unload()


def _read_weights(path: Path) -> dict[str, Any]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise damaged(path, error) from error


def _read_config(folder: Path) -> Any:
    path = folder / CONFIG_FILE
    if not is_adapter(folder):
        raise EartuneError(
            f"{folder} is no adapter: it has no {CONFIG_FILE}. Give one such as RUN/adapters/best."
        )
    if not (folder / WEIGHTS_FILE).exists():
        raise EartuneError(
            f"{folder} has no {WEIGHTS_FILE}. Pickled weights are never loaded, since they can "
            "run code: save the adapter again with safe_serialization=True."
        )
    try:
        stored = json.loads(path.read_bytes())
        # With a Megatron config, PEFT imports whichever module the file names.
        if stored.get("peft_type") != "LORA" or stored.get("megatron_config"):
            raise EartuneError(
                f"{path} is not of a LoRA, DoRA or rsLoRA adapter. Give one that is."
            )
        config = LoraConfig.from_pretrained(str(folder))
    except (ValueError, TypeError, AttributeError) as error:
        raise damaged(path, error) from error
    config.task_type = None  # the wrappers for text tasks don't fit speech models
    return config
