"""The faster CPU paths give the stock layers' loss and gradients."""

import pytest
import torch

from eartune.adapters import FullFineTuning, Lora, fused_lora
from eartune.recognizers import WhisperRecognizer, cpu_speed
from tests.support import tiny

TEXTS = ["a b", "c d", "e f a b"]


@pytest.mark.parametrize("method", [Lora(rank=2), Lora(rank=2, use_rslora=True), FullFineTuning()])
def test_loss_and_gradients_are_the_stock_ones(tiny_model, monkeypatch, method):
    def step(fast):
        monkeypatch.setattr(cpu_speed, "_prefers_onednn", lambda: fast and has_onednn)
        monkeypatch.setattr(cpu_speed, "MIN_ONEDNN_MULTIPLICATIONS", 1)
        monkeypatch.setattr(fused_lora, "MIN_ROWS_PER_RANK", 0 if fast else 10**9)
        torch.manual_seed(0)
        whisper = WhisperRecognizer(str(tiny_model))
        trained = [p for p in method.attach(whisper).parameters() if p.requires_grad]
        for parameter in trained:
            parameter.data += 0.05 * torch.randn_like(parameter)
        with torch.profiler.profile() as profile:
            loss = whisper.loss(whisper.encode([*map(tiny.tones, TEXTS)], ["en"] * 3), TEXTS).total
        used = {event.key for event in profile.key_averages()}
        assert ("mkldnn::_linear_pointwise" in used) == (fast and has_onednn)
        assert ("_MergedProjection" in used) == (fast and isinstance(method, Lora))
        return loss, torch.autograd.grad(loss, trained)

    has_onednn = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    torch.testing.assert_close(step(fast=True), step(fast=False), rtol=1e-3, atol=1e-4)
