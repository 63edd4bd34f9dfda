"""The cached window stands in for the stock one."""

import pytest
import torch

from eartune.adapters import Lora
from eartune.corpora import load_clip, prepare_evaluation
from eartune.demo import DEMO_CORPUS
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.whisper import padding as whisper_padding
from scripts.benchmark.windows import nats_from_stock
from tests.support import tiny

TEXTS = ["a", "b c d", "e f a b", "c d", "f"]
WAVEFORMS = [tiny.tones(text) for text in TEXTS]
ENGLISH = ["en"] * len(TEXTS)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def test_with_the_clip_as_probe_and_a_cluster_for_each_position_it_is_exact(
    tiny_model, monkeypatch
):
    clip = WAVEFORMS[0][:1600]
    monkeypatch.setattr("eartune.recognizers.whisper.recognizer.probe", lambda: clip)
    monkeypatch.setattr(whisper_padding, "CLUSTERS", 50 * tiny.WINDOW_SECONDS)
    cached, fitted = (
        WhisperRecognizer(str(tiny_model), window=w, tail_seconds=None)
        for w in ("cached", "fitted")
    )
    assert abs(nats_from_stock(cached, [clip], ["a b"])) < 1e-6
    assert nats_from_stock(fitted, [clip], ["a b"]) > 1e-4


@pytest.mark.slow
def test_the_untouched_whisper_tiny_is_within_two_hundredths_of_a_nat():
    clips = prepare_evaluation(DEMO_CORPUS, "val").utterances[:4]
    given = [load_clip(clip) for clip in clips], [clip.text for clip in clips]
    assert (
        nats_from_stock(
            WhisperRecognizer("openai/whisper-tiny", window="cached", tail_seconds=None), *given
        )
        < 0.02
    )


@pytest.mark.parametrize("beams", [1, 2])
def test_a_transcript_is_the_stock_windows_whatever_its_batch(trained_model, beams):
    whisper = WhisperRecognizer(str(trained_model), window="cached", tail_seconds=None)
    whisper.beams = beams
    together = whisper.transcribe(whisper.encode(WAVEFORMS, ENGLISH))
    assert together == [whisper.transcribe(whisper.encode([w], ["en"]))[0] for w in WAVEFORMS]
    assert together == whisper.transcribe(whisper.encode(WAVEFORMS, ENGLISH, full_window=True))


def test_one_pass_over_mixed_lengths_equals_a_pass_for_each(tiny_model):
    whisper = WhisperRecognizer(str(tiny_model), window="cached", tail_seconds=None)
    apart = whisper.encode(WAVEFORMS, ENGLISH)
    windows = list(whisper._group_rows(WAVEFORMS, fitted=True))
    together = whisper._encode_together(windows, WAVEFORMS, ENGLISH, None, whisper.padding_store)
    assert len(apart) > 1
    torch.testing.assert_close(
        whisper.loss([together], TEXTS).logits, whisper.loss(apart, TEXTS).logits
    )


def test_a_clip_that_fills_the_window_gets_no_padding(tiny_model):
    whisper = WhisperRecognizer(str(tiny_model), window="cached", tail_seconds=None)
    assert abs(nats_from_stock(whisper, [tiny.tones("a b " * 5)], ["a b"])) < 1e-6


def test_gradients_hold_with_checkpointing_and_in_bf16(tiny_model):
    def gradient(checkpointing=False, bf16=False):
        torch.manual_seed(0)
        whisper = WhisperRecognizer(
            str(tiny_model),
            window="cached",
            tail_seconds=None,
            gradient_checkpointing=checkpointing,
        )
        model = Lora(rank=2).attach(whisper).train()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = whisper.loss(whisper.encode(WAVEFORMS, ENGLISH), TEXTS)
        loss.total.backward()
        return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])

    plain = gradient()
    torch.testing.assert_close(gradient(checkpointing=True), plain)
    assert gradient(bf16=True).dist(plain) < 0.05 * plain.norm()


def test_recording_draws_nothing_and_leaves_the_mode(tiny_model):
    whisper = WhisperRecognizer(str(tiny_model), window="cached", tail_seconds=None)
    model, state = Lora(rank=2, dropout=0.5).attach(whisper).train(), torch.get_rng_state()
    whisper.record_padding()
    assert torch.get_rng_state().equal(state)
    assert all(module.training for module in model.modules())
