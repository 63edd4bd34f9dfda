"""Replayed steps give what plain ones do: on a tape in every test run, and on a real GPU."""

import pytest
import torch

from eartune.adapters import Lora
from eartune.adapters.methods import set_adapter_dropout
from eartune.recognizers import WhisperRecognizer, graphs
from tests.support import tiny
from tests.support.taped_graphs import TapePool

NEEDS_A_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
SHORT, OTHER, LONG = ["a b", "c d"], ["f e", "b a"], ["a b c d e f a b c", "f"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_A_GPU)])
def device(request, monkeypatch):
    monkeypatch.setenv(graphs.SWITCH, "1")
    if request.param == "cpu":
        monkeypatch.setattr(graphs, "GraphPool", TapePool)
        monkeypatch.setattr("eartune.recognizers.whisper.windows.waits_for_launches", bool)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return request.param


@pytest.fixture
def calls(monkeypatch):
    """The names of `Recording`'s methods, as they are called."""
    names = []

    def watch(name):
        method = getattr(graphs.Recording, name)
        monkeypatch.setattr(graphs.Recording, name, lambda *a: names.append(name) or method(*a))

    watch("make")
    watch("backward")
    return names


@pytest.fixture
def load(trained_model, device):
    def run(window="cached", end_positions=0, **adapter):
        torch.manual_seed(0)
        whisper = WhisperRecognizer(str(trained_model), window=window, end_positions=end_positions)
        Lora(rank=2, init_lora_weights=False, **adapter).attach(whisper).to(device).train()
        return whisper

    return run


def loss_of(whisper, texts):
    return whisper.loss(
        whisper.encode(list(map(tiny.tones, texts)), ["en"] * len(texts)), texts
    ).total


def descend(whisper, loss):
    """Take a step, and return the loss followed by every gradient."""
    loss.backward()
    weights = [weight for weight in whisper.model.parameters() if weight.requires_grad]
    seen = torch.cat([loss.detach()[None], *(weight.grad.flatten() for weight in weights)])
    with torch.no_grad():
        for weight in weights:
            weight -= 0.01 * weight.grad.clamp(-1, 1)
    whisper.model.zero_grad()
    return seen


@pytest.fixture
def compare(load, monkeypatch, calls):
    """Checks that a function of a recogniser yields the same tensors with graphs as without."""

    def run(scenario, **options):
        replayed = list(scenario(load(**options)))
        assert "backward" in calls
        monkeypatch.setenv(graphs.SWITCH, "0")
        for ours, plain in zip(replayed, scenario(load(**options)), strict=True):
            assert ours.dist(plain) < 2e-3 * plain.norm()

    return run


@pytest.mark.parametrize(
    "options",
    [{}, {"end_positions": 8}, {"window": "full"}, {"targets": ["q_proj"]}, {"targets": "decoder"}],
    ids=str,
)
def test_steps_of_any_shape_match_the_plain_ones(compare, calls, options):
    def steps(whisper):
        for texts in SHORT, OTHER, LONG, SHORT:
            yield descend(whisper, loss_of(whisper, texts))
        calls.append("last step")
        whisper.padding_store = None
        yield descend(whisper, loss_of(whisper, [*OTHER, "a"]))

    compare(steps, **options)
    assert set(calls[calls.index("last step") :]) == {"last step", "backward"}


def test_gradients_accumulate(compare):
    def steps(whisper):
        loss_of(whisper, SHORT).backward()
        yield descend(whisper, loss_of(whisper, OTHER))

    compare(steps)


def test_a_loss_may_take_several_passes_and_go_back_twice(compare):
    def steps(whisper):
        loss = loss_of(whisper, SHORT) + loss_of(whisper, OTHER) + loss_of(whisper, LONG)
        loss.backward(retain_graph=True)
        yield descend(whisper, loss)

    compare(steps)


def first_projection(whisper):
    return whisper.model.model.encoder.layers[0].fc1


CHANGES = {
    "scale": lambda layer: layer.scaling.update(default=9.0),
    "disabled": lambda layer: layer.enable_adapters(False),
    "frozen": lambda layer: layer.lora_A.requires_grad_(False),
    "unfrozen": lambda layer: layer.base_layer.requires_grad_(True),
    "new values": lambda layer: setattr(layer.weight, "data", -layer.weight.data),
    "hook": lambda layer: layer.register_forward_hook(lambda _, __, output: -output),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_model_takes_effect(compare, change):
    def steps(whisper):
        yield descend(whisper, loss_of(whisper, SHORT))
        CHANGES[change](first_projection(whisper))
        yield descend(whisper, loss_of(whisper, SHORT))

    compare(steps)


def test_a_hook_is_called_at_every_step(load):
    whisper, outputs = load("full"), []
    first_projection(whisper).register_forward_hook(lambda *_: outputs.append(None))
    for _ in range(4):
        descend(whisper, loss_of(whisper, SHORT))
    assert len(outputs) == 4


def test_dropout_takes_effect(load):
    whisper = load()
    without = loss_of(whisper, SHORT)
    set_adapter_dropout(whisper.model, 0.3)
    assert len({loss.item() for loss in (without, *(loss_of(whisper, SHORT) for _ in "12"))}) == 3


def test_where_memory_is_short_it_says_so_and_keeps_the_smaller_graphs(
    load, calls, monkeypatch, caplog
):
    whisper = load()
    descend(whisper, loss_of(whisper, SHORT))
    monkeypatch.setattr(graphs.GraphPool, "free_bytes", lambda _: 0)
    calls.clear()
    for texts in 3 * SHORT, 3 * SHORT, SHORT:
        descend(whisper, loss_of(whisper, texts))
    assert calls == ["backward", "backward"]  # the decoder's and the encoder's, in the last step
    assert ["to spare memory" in message for message in caplog.messages] == [True, True]


def test_a_replay_that_differs_from_the_plain_pass_is_not_used(load, calls, monkeypatch, caplog):
    forward = graphs.Recording.forward
    monkeypatch.setattr(graphs.Recording, "forward", lambda *given: 1.1 * forward(*given))
    whisper = load()
    losses = [loss_of(whisper, texts).item() for texts in (SHORT, 3 * SHORT)]
    assert calls == ["make", "make"]
    assert ["did not match" in message for message in caplog.messages] == [True, True]
    monkeypatch.setenv(graphs.SWITCH, "0")
    assert losses == pytest.approx([loss_of(whisper, t).item() for t in (SHORT, 3 * SHORT)], 1e-4)


def test_a_run_records_each_shape_once_despite_validations(device, train, trained_model, calls):
    options = [f"model.name={trained_model}", f"trainer.accelerator={device}", "model.window=full"]
    options += ["data.joined_share=0", "data.silence_share=0"]
    train(*options, "trainer.max_epochs=3", "callbacks=minimal")
    assert (calls.count("make"), calls.count("backward")) == (2, 2 * 12)
