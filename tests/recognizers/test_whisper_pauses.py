import numpy as np
import pytest
import torch

from eartune.audio.pauses import find_pauses
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.whisper.words import weigh_tokens
from tests.support import tiny


def test_a_pause_is_a_long_enough_quiet_stretch():
    word, short, longer = tiny.tones("a b"), np.zeros(3_200, "f"), np.zeros(9_600, "f")
    audio = np.concatenate([word, short, word, longer, word])
    audio += 0.003 * np.random.default_rng(0).standard_normal(len(audio), "f")
    assert find_pauses(audio) == [pytest.approx((1.5, 1.9))]
    assert find_pauses(np.zeros(32_000, "f")) == []


def test_attention_is_the_stock_models(tiny_model):
    whisper = WhisperRecognizer(str(tiny_model), window="full")
    whisper.model.set_attn_implementation("eager")
    (heard,) = whisper.encode([tiny.tones("a b")], ["en"]).groups
    prompt, token_ids = whisper.tokens.prompt("en"), whisper.tokens.spoken("a b c")
    stock = whisper.model(
        encoder_outputs=(heard.encoder_states,),
        decoder_input_ids=torch.tensor([prompt + token_ids[:-1]]),
        output_attentions=True,
    ).cross_attentions[0][0]
    ours = weigh_tokens(whisper.model, prompt, token_ids, heard).attention
    torch.testing.assert_close(ours, stock.mean(dim=0)[-3:])
