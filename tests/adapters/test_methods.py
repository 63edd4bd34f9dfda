import pytest

from eartune.adapters import Lora
from eartune.adapters.methods import set_adapter_dropout
from eartune.adapters.storage import load_trainable_weights, trainable_weights
from eartune.errors import EartuneError
from eartune.recognizers import WhisperRecognizer
from tests.support import tiny


@pytest.fixture
def whisper(tiny_model):
    return WhisperRecognizer(str(tiny_model))


@pytest.mark.parametrize(
    ("targets", "layers"), [("all", 16), ("encoder", 6), ("decoder", 10), (["q_proj", "fc1"], 5)]
)
def test_targets_choose_the_adapted_projections(whisper, targets, layers):
    assert len(trainable_weights(Lora(targets=targets).attach(whisper))) == 2 * layers


def test_an_unknown_target_lists_the_choices(whisper):
    with pytest.raises(EartuneError, match=r"adapter\.targets.*q_proj,k_proj"):
        Lora(targets=["query"]).attach(whisper)


def test_dropout_can_be_turned_on_in_an_adapter_made_without_it(whisper):
    model = Lora(dropout=0.0).attach(whisper).train()
    load_trainable_weights(model, {n: w + 0.1 for n, w in trainable_weights(model).items()})

    def loss():
        return whisper.loss(whisper.encode([tiny.tones("a")], ["en"]), ["a"]).total.item()

    assert loss() == loss()
    set_adapter_dropout(model, 0.5)
    assert loss() != loss()


def test_a_familys_declared_parts_decide_what_is_adapted_and_scaled(tiny_model):
    class Swapped(WhisperRecognizer):
        encoder = property(lambda self: self.model.model.decoder)
        decoder = property(lambda self: self.model.model.encoder)

    def scalings(**options):
        model = Lora(rank=2, alpha=2, decoder_scale=0.25, **options).attach(
            Swapped(str(tiny_model))
        )
        layers = (item for item in model.named_modules() if hasattr(item[1], "lora_A"))
        return {(name.split(".")[3], layer.scaling["default"]) for name, layer in layers}

    assert scalings() == {("decoder", 1), ("encoder", 0.25)}
    assert scalings(targets="encoder") == {("decoder", 1)}
