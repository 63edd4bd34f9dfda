import numpy as np
import pytest
import torch

from eartune.batching.augmentation import SpecAugment
from eartune.recognizers import CtcRecognizer
from tests.support import tiny
from tests.support.runs import validations


@pytest.fixture
def ctc(tiny_ctc_model):
    return CtcRecognizer(str(tiny_ctc_model))


def test_the_loss_is_the_stock_models_on_labels_in_its_own_case(ctc):
    audio = tiny.tones("a b b")
    inputs = torch.from_numpy((audio - audio.mean()) / audio.std())[None]
    labels = torch.tensor([ctc.vocabulary.tokenizer("A BB").input_ids])
    loss = ctc.loss(ctc.encode([audio], ["en"]), ["a, bb!"])
    assert loss.tokens == 4
    assert loss.total.item() == pytest.approx(ctc.model(inputs, labels=labels).loss.item(), 1e-4)


def test_batch_mates_do_not_change_a_clips_logits(ctc):
    short, longer = tiny.tones("a"), tiny.tones("b c d")
    (alone,) = ctc.encode([short], ["en"])
    torch.testing.assert_close(ctc.encode([longer, short], ["en", "en"])[1], alone)


def test_a_step_keeps_no_attention_scores(ctc):
    ctc.model.train()
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: shapes.append(kept.shape), id):
        (logits,) = ctc.encode([tiny.tones("a b c")], ["en"])
    assert shapes
    assert (len(logits), len(logits)) not in [shape[-2:] for shape in shapes]


def test_a_blank_keeps_a_double_letter(ctc):
    a, space, b = ctc.vocabulary.targets("a b")
    blank = ctc.vocabulary.blank
    words = ctc.vocabulary.words([blank, a, a, blank, a, space, b, b])
    assert [(word.text, word.frames) for word in words] == [("AA", [1, 2, 4]), ("B", [6, 7])]


def test_a_clip_too_short_for_its_label_or_for_masking_adds_no_loss(ctc):
    ctc.model.train()
    encoded = ctc.encode([np.ones(400, "f")], ["en"], augment=SpecAugment(1.0))
    loss = ctc.loss(encoded, ["abc " * 40])
    assert (loss.total.item(), loss.tokens) == (0, 0)


def test_the_head_gains_letters_and_writes_what_it_did(ctc):
    def heard():
        return ctc.transcribe(ctc.encode([tiny.tones("a b c d")], ["en"]))

    before = heard()
    ctc.meet_labels(["αβ a", "Straße ı"])
    assert heard() == before
    assert before[0].text
    frames = [
        i for each in ctc.vocabulary.targets("αβ Straße ı") for i in (each, ctc.vocabulary.blank)
    ]
    assert [word.text.lower() for word in ctc.vocabulary.words(frames)] == ["αβ", "straße", "ı"]


def test_early_stopping_outlasts_a_new_heads_blanks_and_names_a_collapse(train, tiny_ctc_model):
    options = ["model=wav2vec2", f"model.name={tiny_ctc_model}", "model.vocabulary=corpus"]
    options += ["callbacks=wer_early_stop", "callbacks.early_stopping.patience=1"]
    options += ["callbacks.early_stopping.max_blank_steps=20", "trainer.max_epochs=9"]
    run = train(*options, "optimizer.lr=1e-3")
    summary = run.read_summary()
    assert set(validations(run, "val/blank").values()) == {1}
    assert (summary.status, summary.steps) == ("early_stopped", 24)
    assert any("collapsed to blanks" in warning for warning in summary.warnings)
