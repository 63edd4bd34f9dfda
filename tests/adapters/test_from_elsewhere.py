"""Adapters that PEFT saved, with no help from eartune."""

import peft
import pytest
import torch
from transformers import WhisperForConditionalGeneration

from eartune.adapters.loading import StoredAdapter, merge_adapter
from eartune.errors import EartuneError
from eartune.inference.opening import ModelSource

PRUNED = "model.decoder.layers.0.self_attn.q_proj"
KINDS = {
    "adalora": lambda: peft.AdaLoraConfig(init_r=3, total_step=9, target_modules=[PRUNED]),
    "embeddings": lambda: peft.LoraConfig(r=2, target_modules=["q_proj", "embed_tokens"]),
    "head": lambda: peft.LoraConfig(r=2, target_modules=["proj_out"]),
    "saved head": lambda: peft.LoraConfig(
        r=2, target_modules=["fc1"], modules_to_save=["proj_out"]
    ),
    "ia3": lambda: peft.IA3Config(target_modules=["v_proj", "fc2"], feedforward_modules=["fc2"]),
}


def logits_of(model):
    config = model.config
    features = torch.ones(1, config.num_mel_bins, 2 * config.max_source_positions)
    with torch.no_grad():
        return model(input_features=features, decoder_input_ids=torch.tensor([[1, 2, 3]])).logits


def save_trained(kind, base, folder, **saving):
    model = peft.get_peft_model(
        WhisperForConditionalGeneration.from_pretrained(base), KINDS[kind]()
    )
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.2 * torch.randn_like(weight)
    if kind == "adalora":
        model.peft_config["default"].rank_pattern = {
            f"{PRUNED}.lora_E.default": [True, False, True]
        }
    model.save_pretrained(folder, **saving)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "safely"), [*((kind, True) for kind in KINDS), ("head", False)])
def test_it_computes_what_it_does_in_peft_even_once_merged_and_saved(
    tiny_model, tmp_path, kind, safely
):
    save_trained(kind, tiny_model, tmp_path, safe_serialization=safely)
    base = WhisperForConditionalGeneration.from_pretrained(tiny_model)
    unadapted = logits_of(base)
    expected = logits_of(peft.PeftModel.from_pretrained(base, tmp_path).eval())
    assert not torch.allclose(expected, unadapted, atol=1e-3)

    recognizer, adapted = ModelSource.find(tmp_path).load()
    merge_adapter(adapted)
    recognizer.model.save_pretrained(tmp_path / "merged")
    merged = WhisperForConditionalGeneration.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(logits_of(merged), expected, atol=1e-4, rtol=1e-3)


def test_only_a_lora_can_be_trained_on_or_scaled(tiny_model, tmp_path):
    save_trained("ia3", tiny_model, tmp_path)
    with pytest.raises(EartuneError, match="eartune export"):
        StoredAdapter(tmp_path)
