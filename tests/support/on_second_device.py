"""Trains on the simulated device with no network: `python -m ... FOLDER OVERRIDES...`.

It makes a whole run, and one that is interrupted and resumed. `work.json` then holds what each
step and each decoded token cost.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from eartune.fit.interruption import RunInterrupted
from eartune.recognizers import WhisperRecognizer
from tests.support import faults, second_device
from tests.support.runs import train_into
from tests.support.second_device import COUNTS

WORK = {"steps": [], "tokens": [], "detections": [], "connections": []}


class Meter(Callback):
    def on_fit_start(self, trainer, module):
        model = module.recognizer.model
        assert not getattr(model, "use_kernels", False), "hub kernels are on"
        frozen = [p for p in model.parameters() if not p.requires_grad and p.dim() == 2]
        WORK["largest frozen type"] = str(max(frozen, key=torch.numel).dtype)
        encoder = model.base_model.encoder
        # Not on a layer: a hook there would make Whisper take transformers' own pass.
        getattr(encoder, "conv1", encoder).register_forward_pre_hook(
            lambda *_: COUNTS.update(passes=torch.is_grad_enabled())
        )
        if isinstance(module.recognizer, WhisperRecognizer):
            model.model.decoder.embed_tokens.register_forward_pre_hook(self.note_token)
            self.before = None

    def note_token(self, embedding, inputs):
        """From one single token to the next."""
        is_single = inputs[0].shape[1] == 1 and not embedding.training
        if is_single and self.before:
            WORK["tokens"].append(COUNTS - self.before)
        self.before = COUNTS.copy() if is_single else None

    def on_train_batch_start(self, *_):
        COUNTS.clear()

    def on_train_batch_end(self, *_):
        WORK["steps"].append(COUNTS.copy())


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        WORK["connections"].append(repr(arguments))
        raise OSError("the network is unreachable")


def main(folder, overrides):
    patch, detect = pytest.MonkeyPatch(), WhisperRecognizer.language_chances

    def watched(self, waveforms):
        WORK["detections"].append(self.model.device.type)
        return detect(self, waveforms)

    patch.setattr(WhisperRecognizer, "language_chances", watched)
    sys.addaudithook(refuse_the_network)
    overrides = [*overrides, "+callbacks.meter._target_=__main__.Meter"]
    with second_device.switched_on():
        train_into(folder / "whole", *overrides)
        step = "eartune.training.module.SpeechModule.training_step"
        faults.signal_at(step, 3, "SIGTERM", patch)
        with suppress(RunInterrupted):
            train_into(folder / "resumed", *overrides)
        train_into(folder / "resumed", *overrides)
    (folder / "work.json").write_text(json.dumps(WORK))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
