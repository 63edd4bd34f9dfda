"""Parakeet TDT against stock transformers, and what is particular to a transducer."""

import json
import sys

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import eartune
from eartune.batching.general_clips import builtin_clips
from eartune.inference.opening import ModelSource
from eartune.recognizers.transducer import loss as transducer
from eartune.recognizers.transducer.decoding import Emission, timed_words
from eartune.recognizers.transducer.parakeet import ParakeetTdtRecognizer
from tests.support import tiny, tiny_families
from tests.support.conformance import CLIPS, TEXTS, Conformance, encode, loss_of
from tests.support.runs import KEEPING, command, finish, trained_adapter, validations


def stock_loss_tensor(model, folder, audio, text):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    inputs = processor.feature_extractor(audio, sampling_rate=16_000, return_tensors="pt")
    labels = processor.tokenizer.encode(text, add_special_tokens=False)
    started = torch.tensor([[model.config.blank_token_id, *labels]])
    if labels:
        inputs |= {"decoder_input_ids": started, "labels": started[:, 1:]}
        return model(**inputs, reduction="sum").loss
    # The stock forward pass squeezes an empty label's axis away before it takes the loss.
    output, config = model(**inputs, decoder_input_ids=started), model.config
    logits = output.logits[:, :, None].split(config.vocab_size, dim=-1)
    frames = model.encoder._get_subsampling_output_length(inputs.attention_mask.sum(-1))
    return model.loss_function(
        *(*logits, started[:, 1:], frames, torch.tensor([0])),
        *(config.blank_token_id, config.durations),
        reduction="sum",
    )


class TestParakeetTdt(Conformance):
    options = ("model=parakeet_tdt",)
    write_model = staticmethod(tiny_families.write_parakeet_tdt)
    learning_by_heart = ("adapter=full", "optimizer.lr=0.01", "trainer.max_steps=200")
    seconds_per_character = 0.16

    def stock_loss(self, folder, audio, text):
        model = transformers.AutoModelForTDT.from_pretrained(folder)
        return stock_loss_tensor(model, folder, audio, text).item()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_families.write_parakeet_tdt(tmp_path_factory.mktemp("tdt"))


@pytest.mark.parametrize("cells", [7, 8_192])
@pytest.mark.parametrize("durations", [[0, 1, 2, 3, 4], [1, 2, 4]])
def test_its_gradients_are_the_stock_models(tmp_path, durations, cells, monkeypatch):
    monkeypatch.setattr(transducer, "CELLS_PER_BLOCK", cells)
    folder = tiny_families.write_parakeet_tdt(tmp_path, durations)
    recognizer = ParakeetTdtRecognizer(str(folder))
    stock = transformers.AutoModelForTDT.from_pretrained(folder)
    clips, texts = [*CLIPS, CLIPS[0]], [*TEXTS, ""]
    ours = recognizer.loss(encode(recognizer, clips), texts).total
    theirs = sum(stock_loss_tensor(stock, folder, *pair) for pair in zip(clips, texts, strict=True))
    torch.testing.assert_close(ours, theirs)
    (ours + theirs).backward()
    compared = 0
    for own, its in zip(recognizer.model.parameters(), stock.parameters(), strict=True):
        if its.grad.isfinite().all():  # theirs is NaN where a cell can't be reached
            torch.testing.assert_close(own.grad, its.grad, rtol=1e-3, atol=1e-4)
            compared += 1
        assert own.grad.isfinite().all()
    assert compared == len(list(stock.parameters())) or 0 not in durations


def test_the_loss_reads_nothing_back_and_keeps_no_block_of_logits(folder, monkeypatch):
    monkeypatch.setattr(transducer, "CELLS_PER_BLOCK", 60)
    recognizer, made, kept = ParakeetTdtRecognizer(str(folder)), [], []
    width = recognizer.model.joint.head.out_features
    encoded = encode(recognizer, [tiny.tones("a b c d e f " * 3)] * 2)

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            made.append((operation.overloadpacket.__name__, getattr(result, "shape", ())))
            return result

    def keep(tensor):
        kept.append(tensor.shape)
        return tensor

    with Watch(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        loss = recognizer.loss(encoded, ["a b c d e", "f e d c b"])
    with Watch():
        loss.total.backward()
    assert not {"_local_scalar_dense", "nonzero", "equal"} & {name for name, _ in made}
    blocks = [shape for _, shape in made if len(shape) == 3 and shape[-1] == width]
    assert max(shape[:2].numel() for shape in blocks) == 60 < 6 * len(encoded[0])
    assert not [shape for shape in kept if len(shape) == 3 and shape[1:] == (6, width - 5)]


def test_a_word_ends_with_its_last_sound_and_before_the_next():
    pieces = [" Hel", "lo", ",", " ", "you", "我", "们"]
    frames = [(2, 1), (3, 2), (9, 0), (9, 1), (10, 4), (12, 0), (12, 2)]
    emitted = [Emission(index, *own, -0.1) for index, own in enumerate(frames)]
    words = timed_words(emitted, pieces.__getitem__, 0.5)
    assert [(word.text, word.start, word.end) for word in words] == [
        *[("Hello,", 1, 2.5), ("you", 5, 6), ("我", 6, 6), ("们", 6, 7)]
    ]
    assert {word.confidence for word in words} == {0.905}


def test_letters_are_added_without_changing_what_it_writes(folder, caplog):
    recognizer = ParakeetTdtRecognizer(str(folder))
    before = recognizer.transcribe(encode(recognizer, CLIPS))
    with caplog.at_level("INFO", "eartune"):
        recognizer.meet_labels(["«a»; b—c"])
        assert "lose them: ; « » —" in caplog.text
        assert not recognizer.new_modules
        assert recognizer._text(recognizer._token_ids("«a»; b—c")) == "a b c"
        recognizer.meet_labels(["ağ; þ&b", "<pad>"])
    assert "lacks: & ; < > p þ ğ" in caplog.text
    assert recognizer._text(recognizer._token_ids("ağ; <pad>")) == "ağ; <pad>"
    assert recognizer.transcribe(encode(recognizer, CLIPS)) == before


def test_an_adapter_with_new_letters_reloads_and_exports(folder, train, tmp_path):
    corpus = tiny.write_corpus(tmp_path / "greek")
    for manifest in corpus.glob("*.jsonl"):
        clips = tiny.read_manifest(manifest)
        tiny.write_manifest(manifest, [c | {"text": c["text"].replace("a", "α")} for c in clips])
    options = ["model=parakeet_tdt", f"model.name={folder}", f"data.root={corpus}"]
    run = train(*options, *KEEPING, "replay.max_clips=4", "replay.share=0.25")
    assert min(validations(run, "train/replay_loss").values()) > 0
    again = eartune.evaluate(run.path, corpus).predictions
    assert [c.hypothesis for c in again] == [c.hypothesis for c in run.read_predictions("final")]
    adapter, _ = trained_adapter(run)
    check = eartune.export(adapter, tmp_path / "out")
    assert check.identical == check.clips
    assert loss_of(tmp_path / "out") == pytest.approx(loss_of(adapter), rel=1e-4)
    exported = ModelSource.find(tmp_path / "out").listen()
    assert exported._text(exported._token_ids("α b")) == "α b"


def test_replay_is_in_the_languages_that_the_model_knows(folder):
    recognizer = ParakeetTdtRecognizer(str(folder))
    assert {clip.language for clip in builtin_clips(recognizer, [], 6, 0).replayed} == {"en"}
    recognizer.known_languages = ["de", "uk"]
    heard = {clip.language for clip in builtin_clips(recognizer, [], 200, 0).replayed}
    assert heard == {"de", "uk"}


@pytest.mark.slow
def test_a_step_on_eight_clips_of_thirty_seconds_fits_24_gb(folder):
    program = (sys.executable, "-m", "tests.support.transducer_step")
    memory = json.loads(finish(command(str(folder), program=program)).splitlines()[-1])
    assert memory["parameters"] > 6e8
    assert 5e9 < memory["peak_bytes"] < 20e9
