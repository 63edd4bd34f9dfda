"""The lean pass computes what transformers' layers do, and leaves to them what it doesn't cover."""

import logging

import pytest
import torch

from eartune.adapters import FullFineTuning, Lora
from eartune.recognizers import WhisperRecognizer, cpu_speed
from eartune.recognizers.whisper import lean, passes
from eartune.recognizers.whisper.weights import NotCovered
from scripts.benchmark.kernels import measure, write_deep_model
from tests.support import tiny

TEXTS = ["a b", "c d", "e f a b", "f"]
WAVEFORMS, ENGLISH = list(map(tiny.tones, TEXTS)), ["en"] * len(TEXTS)


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    return write_deep_model(tmp_path_factory.mktemp("deep"), layers=2, width=16, heads=2)


@pytest.fixture
def stacks(monkeypatch):
    """The types of the lean stacks, as they are built."""
    built, build = [], lean.Stack.__init__
    monkeypatch.setattr(lean.Stack, "__init__", lambda *a: built.append(a[-1]) or build(*a))
    return built


def adapted(folder, method=None, **options):
    """A recogniser in training, and the module that holds its adapter, which has changed it."""
    torch.manual_seed(0)
    whisper = WhisperRecognizer(str(folder), **{"end_positions": 0, **options})
    model = (method or Lora(rank=2)).attach(whisper).train()
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter) * parameter.requires_grad
    return whisper, model


def step(whisper):
    """The logits, and every gradient."""
    loss = whisper.loss(whisper.encode(WAVEFORMS, ENGLISH), TEXTS[::-1])
    trained = [parameter for parameter in whisper.model.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss.total, trained)
    return loss.logits.detach(), torch.cat([each.flatten() for each in gradients])


def by_stock_layers(work, whisper):
    def refuse(_):
        raise NotCovered("a test says so")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "read_stack", refuse)
        return work(whisper)


def assert_close(ours, expected, share=1e-5):
    for own, other in zip(ours, expected, strict=True):
        assert own.dist(other) < share * other.norm()


COVERED = {
    "default": (Lora(rank=2), {}),
    "full window": (Lora(rank=2), {"window": "full"}),
    "fitted window": (Lora(rank=2), {"window": "fitted"}),
    "with the window's end": (Lora(rank=2), {"end_positions": 16}),
    "rslora": (Lora(rank=3, use_rslora=True), {}),
    "queries and values": (Lora(rank=2, targets=["q_proj", "v_proj"]), {}),
    "encoder": (Lora(rank=2, targets="encoder"), {}),
    "decoder": (Lora(rank=2, targets="decoder"), {}),
    "a trained convolution": (Lora(rank=2, modules_to_save=["conv1"]), {}),
}


@pytest.mark.parametrize("as_a_gpu", [False, True])
@pytest.mark.parametrize("case", COVERED)
def test_logits_and_gradients_are_the_stock_layers(deep_model, stacks, monkeypatch, case, as_a_gpu):
    whisper, _ = adapted(deep_model, COVERED[case][0], **COVERED[case][1])
    expected = by_stock_layers(step, whisper)
    assert not stacks
    monkeypatch.setattr(
        "eartune.recognizers.whisper.windows.waits_for_launches", lambda _: as_a_gpu
    )
    whisper.padding_store = None
    assert_close(step(whisper), expected)
    assert len(stacks) == (4 if whisper.window == "cached" else 2)  # two record the padding


def test_at_the_full_window_they_are_those_of_transformers_whole_model(deep_model):
    whisper, model = adapted(deep_model, window="full")
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    ours = whisper.loss(whisper.encode(WAVEFORMS[:1], ["en"]), ["c d"]).total
    made = whisper.processor(WAVEFORMS[0], sampling_rate=16_000, return_tensors="pt")
    targets = whisper.tokens.targets("c d")
    stock = (
        3
        * model(
            input_features=made.input_features,
            decoder_input_ids=torch.tensor([whisper.tokens.prompt("en") + targets[:-1]]),
            labels=torch.tensor([[-100] * 3 + targets]),
        ).loss
    )
    given = ([loss, *torch.autograd.grad(loss, trained)] for loss in (ours, stock))
    torch.testing.assert_close(*given, rtol=1e-3, atol=1e-5)


def last_projection(whisper):
    return whisper.model.model.decoder.layers[-1].fc2


UNCOVERED = {
    "not one plain LoRA": (Lora(rank=2, use_dora=True), lambda _: None),
    "has dropout": (Lora(rank=2, dropout=0.1), lambda _: None),
    "differ in rank": (Lora(rank=2, rank_pattern={"fc1": 3}), lambda _: None),
    "own weights are trained": (FullFineTuning(), lambda _: None),
    "has hooks": (None, lambda layer: layer.lora_B.default.register_forward_hook(lambda *_: None)),
    "Linear of its own": (None, lambda layer: setattr(layer, "forward", layer.forward)),
}


@pytest.mark.parametrize("reason", UNCOVERED)
def test_what_it_does_not_cover_takes_the_stock_layers_and_says_so_once(deep_model, caplog, reason):
    method, change = UNCOVERED[reason]
    whisper, _ = adapted(deep_model, method)
    change(last_projection(whisper))
    with caplog.at_level(logging.INFO, passes.log.name):
        assert step(whisper)[1].norm() > 0
        step(whisper)
    (message,) = (line for line in caplog.messages if "decoder" in line)
    assert reason in message


def test_a_disabled_adapter_gives_the_base_model(deep_model, stacks):
    @torch.no_grad()
    def logits(whisper):
        return [whisper.loss(whisper.encode(WAVEFORMS, ENGLISH), TEXTS).logits]

    whisper, model = adapted(deep_model, window="full")
    base, tuned = logits(WhisperRecognizer(str(deep_model), window="full")), logits(whisper)
    with model.disable_adapter():
        assert_close(logits(whisper), base)
    assert not torch.allclose(tuned[0], base[0], atol=1e-3)
    assert_close(logits(whisper), tuned)
    assert len(stacks) == 8


@pytest.mark.parametrize("window", ["cached", "fitted"])
@pytest.mark.parametrize("as_a_gpu", [False, True])
def test_greedy_decoding_is_the_stock_layers(deep_model, monkeypatch, window, as_a_gpu):
    def decode(whisper):
        with torch.no_grad():
            return whisper.transcribe(whisper.encode(WAVEFORMS, ENGLISH))

    whisper, model = adapted(deep_model, window=window)
    model.eval()
    # One letter a token, and a cap that each clip reaches at another one.
    whisper.tokens.text = lambda ids: "".join(chr(0x4E00 + each) for each in ids)
    monkeypatch.setattr("eartune.recognizers.base.CAP_BASE_CHARACTERS", -8)
    expected = by_stock_layers(decode, whisper)
    assert len({len(heard.text) for heard in expected}) == 3
    monkeypatch.setattr(lean, "FIRST_CACHE_TOKENS", 3)
    for part in ("windows", "decoding"):
        monkeypatch.setattr(
            f"eartune.recognizers.whisper.{part}.waits_for_launches", lambda _: as_a_gpu
        )
    assert decode(whisper) == expected


@pytest.mark.parametrize("method", [Lora(rank=2), FullFineTuning()])
def test_the_faster_library_gives_the_same(deep_model, monkeypatch, method):
    def with_onednn(is_on):
        monkeypatch.setattr(cpu_speed, "_prefers_onednn", lambda: is_on)
        with torch.profiler.profile() as profile:
            result = step(adapted(deep_model, method)[0])
        assert ("mkldnn::_linear_pointwise" in {e.key for e in profile.key_averages()}) == is_on
        return result

    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(cpu_speed, "MIN_ONEDNN_MULTIPLICATIONS", 1)
    assert_close(with_onednn(True), with_onednn(False))


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_bf16_step_is_close_to_a_float32_one(deep_model, stacks, checkpointing):
    whisper, _ = adapted(deep_model, gradient_checkpointing=checkpointing)
    expected = step(whisper)
    with torch.autocast("cpu"):
        ours = step(whisper)
    assert_close(ours, expected, 0.05)
    assert not ours[1].equal(expected[1])
    assert (torch.bfloat16 in stacks) != checkpointing


@pytest.mark.slow
def test_a_step_and_a_token_take_far_fewer_kernels_than_the_recipes():
    costs = measure(layers=12)
    (recipes_step, step), (recipes_token, token) = costs["step"], costs["token"]
    assert 1000 < step.kernels <= min(1_675, 0.6 * recipes_step.kernels)
    assert 100 < token.kernels <= min(205, recipes_token.kernels / 2)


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
