"""Moving a trained adapter back towards its base model."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from eartune.adapters.loading import StoredAdapter
from eartune.adapters.storage import (
    BASE_WEIGHTS_FILE,
    load_trainable_weights,
    save_adapter,
    trainable_weights,
)
from eartune.errors import EartuneError
from eartune.recognizers import BaseRecognizer


class ScalableAdapter:
    """A stored adapter, attached to `recognizer`, whose change to the model can be scaled.

    At 1 it is as it was trained and at 0 it changes nothing. In between it stays an ordinary one.
    """

    def __init__(self, stored: StoredAdapter, recognizer: BaseRecognizer[Any]) -> None:
        if stored.config.init_lora_weights not in (True, "gaussian"):
            raise EartuneError(
                f"{stored.folder} began with init_lora_weights={stored.config.init_lora_weights}, "
                "so it can't be scaled back to its base model. Train with the default instead."
            )
        if (stored.folder / BASE_WEIGHTS_FILE).exists():
            raise EartuneError(
                f"{stored.folder} holds weights of its base model too, so it can't be scaled back. "
                "Name their layers in +adapter.modules_to_save when you train."
            )
        stored.config.inference_mode = False  # so that its weights are the trainable ones
        self.model = stored.attach_untrained(recognizer)
        if recognizer.has_blank_head:
            raise EartuneError(
                f"{stored.folder} has a vocabulary of its own, so it has no base model to move "
                "towards. Use it as it is."
            )
        self._untrained = trainable_weights(self.model)
        stored.load_into(self.model, recognizer.name)
        self._trained = trainable_weights(self.model)
        self.model.eval()
        hearing = set((recognizer.encoder if recognizer.decoder else self.model).parameters())
        self._part_of = {
            name: "encoder" if weight in hearing else "decoder"
            for name, weight in self.model.named_parameters()
        }

    @property
    def parts(self) -> set[str]:
        """Which of `encoder` and `decoder` it changes."""
        return {self._part_of[name] for name in self._trained}

    def scale(self, encoder: float, decoder: float) -> None:
        def scaled(name: str, trained: Tensor) -> Tensor:
            if ".lora_A." in name or ".lora_embedding_B." in name:
                return trained  # the other factor, which starts at zero, carries the scale
            scale = decoder if self._part_of[name] == "decoder" else encoder
            return torch.lerp(self._untrained[name], trained, scale)

        load_trainable_weights(self.model, {n: scaled(n, w) for n, w in self._trained.items()})

    def save(self, folder: Path) -> None:
        save_adapter(self.model, folder)
