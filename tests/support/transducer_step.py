"""Parakeet TDT's peak memory in a GPU step on long clips, by fake tensors: `python -m ... TINY`."""

import json
import sys
import weakref

import numpy as np
import torch
import transformers
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from eartune.adapters import Lora
from eartune.adapters.half_precision import hold_frozen_in
from eartune.recognizers import base
from eartune.recognizers.transducer import parakeet
from tests.support.large_step import fused_attention

CLIPS, CLIP_SECONDS = 9, 30  # eight to train on, and one that is replayed
TEXT = "a b c d e f " * 30  # 6 tokens a second, which is fast speech
ENCODER = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24}
ENCODER |= {"num_attention_heads": 8, "num_mel_bins": 128, "attention_bias": False}
ENCODER |= {"layerdrop": 0.0, "attention_dropout": 0.0}


class PeakMemory(TorchDispatchMode):
    """Follows the life of each storage that an operation makes."""

    def __init__(self):
        super().__init__()
        self.live, self.peak_bytes = {}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        for tensor in _pytree.tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self.note(tensor.untyped_storage())
        return result

    def note(self, storage):
        if (key := storage._cdata) not in self.live:
            self.live[key] = storage.nbytes()
            weakref.finalize(storage, self.live.pop, key)
            self.peak_bytes = max(self.peak_bytes, sum(self.live.values()))


def load_full_size(tiny_model):
    """The recogniser with an adapter, at the shape of v3, and with no memory behind its weights."""
    with torch.device("meta"):
        model = transformers.ParakeetForTDT(transformers.ParakeetTDTConfig(encoder_config=ENCODER))
    parakeet.load_pretrained, base.weights_fingerprint = lambda *_, **__: (model, []), lambda _: ""
    recognizer = parakeet.ParakeetTdtRecognizer(tiny_model)
    hold_frozen_in(Lora().attach(recognizer).train(), torch.bfloat16)
    return recognizer


def make_fake(model):
    for module in model.modules():
        for name, old in list(module.named_parameters(recurse=False)):
            fake = torch.empty(old.shape, dtype=old.dtype)
            setattr(module, name, torch.nn.Parameter(fake, old.requires_grad))
        for name, old in list(module.named_buffers(recurse=False)):
            setattr(module, name, torch.empty(old.shape, dtype=old.dtype))


def main(tiny_model):
    recognizer, memory = load_full_size(tiny_model), PeakMemory()
    functional.scaled_dot_product_attention = fused_attention
    torch.backends.mkldnn.enabled = False
    extractor = transformers.ParakeetFeatureExtractor(ENCODER["num_mel_bins"])
    clips = [np.zeros(16_000 * CLIP_SECONDS, np.float32)] * CLIPS
    made = extractor(clips, sampling_rate=16_000, return_tensors="pt")
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        make_fake(model := recognizer.model)
        for weight in model.parameters():
            memory.note(weight.untyped_storage())
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        inputs = map(mode.from_tensor, (made.input_features, made.attention_mask))
        with memory:
            with recognizer.precision():
                encoded = list(recognizer.frames_of(*inputs))
            recognizer.loss(encoded, [TEXT] * CLIPS).total.backward()
    assert all(weight.grad is not None for weight in trained)
    optimizer_and_average_bytes = 3 * sum(weight.nbytes for weight in trained)
    return {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "peak_bytes": memory.peak_bytes + optimizer_and_average_bytes,
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
