"""The cached window stands in for the stock one."""

import pytest
import torch

from eartune.adapters import Lora
from eartune.corpora import load_clip, prepare_evaluation
from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.protocol import Transcript
from eartune.recognizers.whisper import gap, windows
from eartune.recognizers.whisper import padding as whisper_padding
from scripts.benchmark.windows import nats_from_stock
from tests.support import tiny

TEXTS = ["a", "b c d", "e f a b", "c d", "f"]
WAVEFORMS = [tiny.tones(text) for text in TEXTS]
ENGLISH = ["en"] * len(TEXTS)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.parametrize("end_positions", [0, 16])
def test_with_the_clip_as_probe_and_a_cluster_for_each_position_it_is_exact(
    tiny_model, monkeypatch, end_positions
):
    clip = WAVEFORMS[0][:1600]
    monkeypatch.setattr(windows, "probe", lambda: clip)
    monkeypatch.setattr(whisper_padding, "CLUSTERS", 50 * tiny.WINDOW_SECONDS)
    cached, fitted = (
        WhisperRecognizer(str(tiny_model), window=window, end_positions=end_positions)
        for window in ("cached", "fitted")
    )
    assert abs(nats_from_stock(cached, [clip], ["a b"])) < 1e-6
    assert nats_from_stock(fitted, [clip], ["a b"]) > 1e-4


def test_a_model_gets_the_fewest_end_positions_that_close_its_gap(tiny_model, monkeypatch):
    def gap_with(end_positions):
        whisper = WhisperRecognizer(str(tiny_model), end_positions=end_positions)
        return nats_from_stock(whisper, WAVEFORMS[:2], ["a b"] * 2)

    def chosen(max_gap_nats):
        monkeypatch.setattr(gap, "MAX_GAP_NATS", max_gap_nats)
        whisper, state = WhisperRecognizer(str(tiny_model)), torch.get_rng_state()
        whisper.transcribe = lambda _: [Transcript("a b", runaway=False)] * 2
        whisper.encode(WAVEFORMS[:1], ["en"])
        assert torch.get_rng_state().equal(state)
        return whisper.end_positions

    monkeypatch.setattr(gap, "_clips", lambda: WAVEFORMS[:2])
    gaps = [gap_with(end_positions) for end_positions in (0, 32, 64, 150)]
    assert gaps[0] > gaps[1] > gaps[2] > abs(gaps[3])
    assert [chosen(1.01 * gaps[0]), chosen(1.01 * gaps[2]), chosen(-1)] == [0, 64, 150]


@pytest.mark.parametrize("end_positions", [-1, 1.5, "all", True])
def test_end_positions_must_be_a_count(tiny_model, end_positions):
    with pytest.raises(EartuneError, match="must be auto, or a whole number"):
        WhisperRecognizer(str(tiny_model), end_positions=end_positions)


@pytest.mark.slow
def test_the_untouched_whisper_tiny_is_within_two_hundredths_of_a_nat():
    clips = prepare_evaluation(DEMO_CORPUS, "val").utterances[:4]
    given = [load_clip(clip) for clip in clips], [clip.text for clip in clips]
    whisper = WhisperRecognizer("openai/whisper-tiny")
    assert nats_from_stock(whisper, *given) < 0.02
    assert whisper.end_positions == 0


@pytest.mark.parametrize("beams", [1, 2])
def test_a_transcript_is_the_stock_windows_whatever_its_batch(trained_model, beams):
    whisper = WhisperRecognizer(str(trained_model), end_positions=0)
    whisper.beams = beams
    together = whisper.transcribe(whisper.encode(WAVEFORMS, ENGLISH))
    assert together == [whisper.transcribe(whisper.encode([w], ["en"]))[0] for w in WAVEFORMS]
    assert together == whisper.transcribe(whisper.encode(WAVEFORMS, ENGLISH, full_window=True))


@pytest.mark.parametrize("end_positions", [0, 16, 90])
def test_one_group_of_mixed_lengths_equals_a_group_for_each(tiny_model, monkeypatch, end_positions):
    whisper = WhisperRecognizer(str(tiny_model), end_positions=end_positions)
    apart = whisper.encode(WAVEFORMS, ENGLISH)
    monkeypatch.setattr(windows, "waits_for_launches", lambda _: True)
    together = whisper.encode(WAVEFORMS, ENGLISH)
    assert len(apart.groups) > len(together.groups) == 1
    logits = (whisper.loss(encoded, TEXTS).logits for encoded in (together, apart))
    torch.testing.assert_close(*logits)
    assert whisper.transcribe(together) == whisper.transcribe(apart)


def test_a_clip_that_fills_the_window_gets_no_padding(tiny_model):
    whisper = WhisperRecognizer(str(tiny_model), end_positions=0)
    assert abs(nats_from_stock(whisper, [tiny.tones("a b " * 5)], ["a b"])) < 1e-6


def test_gradients_hold_with_checkpointing_and_in_bf16(tiny_model):
    def gradient(checkpointing=False, bf16=False):
        torch.manual_seed(0)
        whisper = WhisperRecognizer(
            str(tiny_model),
            end_positions=0,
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
    whisper = WhisperRecognizer(str(tiny_model), end_positions=0)
    model, state = Lora(rank=2, dropout=0.5).attach(whisper).train(), torch.get_rng_state()
    whisper._present_store()
    assert torch.get_rng_state().equal(state)
    assert all(module.training for module in model.modules())
