"""The faster CPU paths give the stock layers' loss and gradients."""

import pytest
import torch

from eartune.adapters import FullFineTuning, Lora, fused_lora
from eartune.recognizers import WhisperRecognizer, cpu_speed
from eartune.recognizers.whisper import model as whisper_model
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


def test_a_step_merges_once_and_never_uses_an_old_weight(trained_model):
    whisper = WhisperRecognizer(str(trained_model))
    trained = [p for p in Lora(rank=2).attach(whisper).train().parameters() if p.requires_grad]

    def forward(texts):
        kept = []
        with (
            torch.autocast("cpu"),
            torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t),
        ):
            encoded = whisper.encode([*map(tiny.tones, texts)], ["en"] * len(texts))
            assert len(encoded) == len(texts)
            loss = whisper.loss(encoded, texts[::-1]).total
        shape = whisper.model.model.encoder.layers[0].fc1.base_layer.weight.shape
        return loss, len({tensor.data_ptr() for tensor in kept if tensor.shape == shape})

    two_windows = ["a b", "c d e f a b"]
    _, copies_for_one = forward(two_windows[:1])
    first, copies_for_two = forward(two_windows)
    assert copies_for_two == copies_for_one > 0

    first.backward()
    for parameter in trained:
        parameter.data += 0.1  # as fused optimisers may, without counting a new version
    second, _ = forward(two_windows)
    with torch.no_grad():
        for parameter in trained:
            parameter -= 0.1
    third, _ = forward(two_windows)
    assert first.item() == third.item() != second.item()


def test_a_long_windows_scores_are_not_kept_and_its_gradient_is_the_same(tiny_model, monkeypatch):
    whisper = WhisperRecognizer(str(tiny_model))
    trained = [p for p in Lora(rank=2).attach(whisper).train().parameters() if p.requires_grad]

    def step(max_kept_positions):
        monkeypatch.setattr(whisper_model, "MAX_KEPT_POSITIONS", max_kept_positions)
        kept = []
        with (
            torch.autocast("cpu"),
            torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t),
        ):
            (group,) = whisper.encode([tiny.tones("a b c")], ["en"])
            loss = whisper.loss([group], ["a b c"]).total
        scores = group.encoder_states.shape[1], group.padding.bias.shape[-1]
        return scores in [t.shape[-2:] for t in kept], torch.autograd.grad(loss, trained)

    (short_keeps, expected), (long_keeps, gradient) = step(10**6), step(1)
    assert (short_keeps, long_keeps) == (True, False)
    torch.testing.assert_close(gradient, expected, rtol=0, atol=0)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_bf16_step_is_close_to_a_float32_one(trained_model, checkpointing):
    torch.manual_seed(0)
    whisper = WhisperRecognizer(str(trained_model), gradient_checkpointing=checkpointing)
    trained = [p for p in Lora(rank=2).attach(whisper).train().parameters() if p.requires_grad]
    for parameter in trained:
        parameter.data += 0.02 * torch.randn_like(parameter)

    def step(in_bf16):
        with torch.profiler.profile() as profile, torch.autocast("cpu", enabled=in_bf16):
            encoded = whisper.encode([*map(tiny.tones, TEXTS)], ["en"] * 3)
            loss = whisper.loss(encoded, TEXTS[::-1]).total
        assert ("aten::_softmax" in {event.key for event in profile.key_averages()}) == in_bf16
        return loss.item(), torch.cat([g.flatten() for g in torch.autograd.grad(loss, trained)])

    (loss, gradient), (exact_loss, exact_gradient) = step(in_bf16=True), step(in_bf16=False)
    assert loss == pytest.approx(exact_loss, rel=0.02)
    assert 0 < (gradient - exact_gradient).norm() < 0.1 * exact_gradient.norm()


@pytest.mark.parametrize(
    ("flags", "precision", "in_bf16"),
    [("avx512_bf16", "auto", True), ("avx512_bf16", "32-true", False), ("avx2", "auto", False)],
)
def test_only_steps_take_bf16_and_only_where_it_is_native_and_left_open(
    train, monkeypatch, flags, precision, in_bf16
):
    monkeypatch.setattr(cpu_speed, "_describe_processor", lambda: flags)
    monkeypatch.setattr(cpu_speed, "_prefers_onednn", lambda: False)
    monkeypatch.setattr(cpu_speed, "MIN_BF16_PARAMETERS", 0)
    seen, encode = set(), WhisperRecognizer.encode

    def watched(self, *arguments, **options):
        seen.add((self.model.training, torch.is_autocast_enabled("cpu")))
        return encode(self, *arguments, **options)

    monkeypatch.setattr(WhisperRecognizer, "encode", watched)
    run = train("trainer=cpu", f"trainer.precision={precision}", "trainer.max_steps=2")
    assert seen == {(True, in_bf16), (False, False)}
    assert run.read_provenance()["bf16_steps"] == in_bf16
