"""A GPU step's memory at large-v3's shape, by fake tensors: `python -m ... TINY_MODEL`."""

import json
import sys

import numpy as np
import torch
import transformers
from torch._subclasses import FakeTensorMode
from torch.nn import functional

from eartune.adapters import Lora
from eartune.adapters.half_precision import hold_frozen_in
from eartune.recognizers import base
from eartune.recognizers.model_files import fetch_model
from eartune.recognizers.whisper import recognizer as whisper
from scripts.benchmark.random_model import SHAPES, reshaped
from tests.support import second_device

CLIP_SECONDS = (3, 4, 5, 5.5, 6.5, 7, 8, 9)  # eight windows, and 6 s on average
TEXT = "a b c d e f " * 4


def load_large(tiny_model):
    """The recogniser with an adapter, and with no memory behind its weights."""
    small, processor = whisper.load_whisper(fetch_model(tiny_model, None))
    with torch.device("meta"):
        model = type(small)(reshaped(small.config, SHAPES["large-v3"]))
    model.generation_config = small.generation_config
    processor.feature_extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
    whisper.load_whisper, base.weights_fingerprint = lambda _: (model, processor), lambda _: ""
    recognizer = whisper.WhisperRecognizer(tiny_model, end_positions=0)
    hold_frozen_in(Lora().attach(recognizer).train(), torch.bfloat16)
    return recognizer


def move_to_device(model):
    moved = {
        old: torch.nn.Parameter(
            torch.empty(old.shape, dtype=old.dtype, device=second_device.DEVICE), old.requires_grad
        )
        for old in model.parameters()
    }
    for module in model.modules():
        for name, old in list(module.named_parameters(recurse=False)):
            setattr(module, name, moved[old])


def fused_attention(query, key, value, attn_mask=None, is_causal=False, **_):
    """The kernel that CUDA picks for a mask. Unlike torch's fallback, it keeps no scores."""
    if attn_mask is not None:
        attn_mask = attn_mask.to(query.dtype).expand(*query.shape[:-1], key.shape[-2])
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention
    return kernel(query, key, value, attn_mask, True, is_causal=is_causal)[0]


def main(tiny_model):
    recognizer, kept = load_large(tiny_model), {}
    functional.scaled_dot_product_attention = fused_attention

    def keep(tensor):
        kept[tensor.untyped_storage()._cdata] = tensor
        return tensor

    with FakeTensorMode(allow_non_fake_inputs=True):
        move_to_device(recognizer.model)
        with second_device.Autocast(), torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
            clips = [np.zeros(int(16_000 * seconds), np.float32) for seconds in CLIP_SECONDS]
            loss = recognizer.loss(recognizer.encode(clips, ["en"] * 8), [TEXT] * 8)
    assert loss.total.requires_grad
    weights = list(recognizer.model.parameters())
    for weight in weights:
        kept.pop(weight.untyped_storage()._cdata, None)
    return {
        "parameters": sum(weight.numel() for weight in weights),
        "weight_bytes": sum(weight.nbytes for weight in weights),
        "kept_bytes": sum(tensor.untyped_storage().nbytes() for tensor in kept.values()),
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
