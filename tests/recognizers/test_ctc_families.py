"""Each CTC family against stock transformers, and what is particular to each."""

import json
import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import eartune
from eartune.batching.augmentation import SpecAugment
from eartune.config.composing import compose_training
from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.inference.opening import ModelSource
from eartune.recognizers import CtcRecognizer
from eartune.recognizers.ctc.parakeet import ParakeetRecognizer
from eartune.recognizers.ctc.subwords import SubwordVocabulary
from eartune.recognizers.ctc.w2v_bert import W2vBertRecognizer
from eartune.scoring.spellings import plain_spelling
from tests.support import tiny, tiny_families
from tests.support.conformance import CLIPS, Conformance, encode, loss_of
from tests.support.runs import validations


class CtcConformance(Conformance):
    language = None
    as_taught = staticmethod(plain_spelling)

    def stock(self, folder, audio):
        has_languages = (folder / f"adapter.{self.language}.safetensors").exists()  # no export has
        chosen = {"target_lang": self.language} if has_languages else {}
        model = transformers.AutoModelForCTC.from_pretrained(folder, ctc_loss_reduction="sum")
        if has_languages:
            model.load_adapter(self.language)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
        inputs = extractor(audio, sampling_rate=16_000, return_tensors="pt")
        return model, transformers.AutoTokenizer.from_pretrained(folder, **chosen), inputs

    def stock_loss(self, folder, audio, text):
        model, tokenizer, inputs = self.stock(folder, audio)
        text = text if "a" in tokenizer.get_vocab() else text.upper()
        return model(**inputs, labels=torch.tensor([tokenizer(text).input_ids])).loss.item()

    def stock_text(self, folder, audio):
        model, tokenizer, inputs = self.stock(folder, audio)
        token_ids = (
            model.generate(**inputs) if model.can_generate() else model(**inputs)[0].argmax(-1)
        )
        text = tokenizer.decode(token_ids[0])
        for control in ("<unk>", "<s>", "</s>"):  # a random model writes them
            text = text.replace(control, "")
        return text


class RawAudioConformance(CtcConformance):
    learning_by_heart = ("adapter=full", "optimizer.lr=0.005", "trainer.max_steps=600")
    learning_by_heart += ("model.bucket_seconds=0.01",)  # a group norm would hear the padding
    seconds_per_character = 0.06

    def write_learner(self, folder):
        """Its convolutions never train, and random ones blur pitches, so the later ones average."""
        weights = load_file(self.write_model(folder) / "model.safetensors")
        for layer in (1, 2):
            kernel = weights[f"wav2vec2.feature_extractor.conv_layers.{layer}.conv.weight"]
            kernel.copy_(torch.eye(len(kernel))[..., None] / kernel.shape[-1])
        save_file(weights, folder / "model.safetensors", {"format": "pt"})


class TestWav2vec2(RawAudioConformance):
    options = ("model=wav2vec2",)
    write_model = staticmethod(tiny.write_ctc_model)


class TestMms(RawAudioConformance):
    options = ("model=mms", "model.target_lang=deu")
    language = "deu"
    write_model = staticmethod(tiny_families.write_mms)


class TestParakeet(CtcConformance):
    options = ("model=parakeet_ctc",)
    write_model = staticmethod(tiny_families.write_parakeet)


class TestW2vBert(CtcConformance):
    options = ("model=w2v_bert",)
    learning_by_heart = ("optimizer.lr=0.01", "trainer.max_steps=200")
    write_model = staticmethod(tiny_families.write_w2v_bert)


@pytest.mark.parametrize("adapter", ["lora", "full"])
@pytest.mark.parametrize("family", ["parakeet_ctc", "w2v_bert", "mms"])
def test_a_new_vocabulary_is_saved_and_exported(family, adapter, tiny_corpus, tmp_path):
    folder, options = tmp_path / "model", [f"model={family}", f"adapter={adapter}"]
    if family == "w2v_bert":
        tiny_families.write_w2v_bert(folder, head=False)
    else:
        (tiny_families.write_mms if family == "mms" else tiny_families.write_parakeet)(folder)
        options += ["model.vocabulary=corpus", *["model.target_lang=deu"] * (family == "mms")]
    settings = tiny.without_adapter_settings(tiny.overrides(folder, tiny_corpus))
    run = eartune.train([*settings, *options, "trainer.max_epochs=1"], folder=tmp_path / "run")
    assert eartune.evaluate(run.path, tiny_corpus).cer == run.summary.final["cer"]
    eartune.export(run.path, tmp_path / "out")
    assert loss_of(tmp_path / "out") == pytest.approx(loss_of(run.path), rel=1e-4)


def test_a_strided_w2v_bert_is_independent_of_batch_mates_and_times_its_words(tmp_path):
    recognizer = W2vBertRecognizer(str(tiny_families.write_w2v_bert(tmp_path, add_adapter=True)))
    for audio, together in zip(CLIPS, encode(recognizer, CLIPS), strict=True):
        torch.testing.assert_close(encode(recognizer, [audio])[0], together)
        assert len(together) * recognizer.frame_seconds == pytest.approx(
            len(audio) / 16e3, abs=0.05
        )


def test_masks_cover_the_same_bins_in_both_halves_of_a_stacked_frame(tmp_path):
    recognizer = W2vBertRecognizer(str(tiny_families.write_w2v_bert(tmp_path)))
    torch.manual_seed(0)
    plain, masked = (recognizer._features(CLIPS[0], 0, how)[0] for how in (None, SpecAugment(1.0)))
    is_masked_bin = (plain != masked).all(dim=0)
    assert is_masked_bin.any()
    assert is_masked_bin[:80].equal(is_masked_bin[80:])


def test_parakeets_words_are_timed_and_take_terms(tmp_path):
    recognizer = ParakeetRecognizer(str(tiny_families.write_parakeet(tmp_path)))
    ids, blank = recognizer.vocabulary.targets("ab, C"), recognizer.vocabulary.blank
    assert recognizer.vocabulary.tokenizer.convert_ids_to_tokens(ids) == ["▁a", "b", "▁c"]
    logits = torch.eye(blank + 1)[[blank, ids[0], ids[0], ids[1], blank, ids[2]]]
    words = recognizer._with_words(*recognizer._paths([logits]), logits).words
    assert [(w.text, w.start, w.end) for w in words] == [("ab", 0.08, 0.32), ("c", 0.4, 0.48)]
    logits[4, recognizer.vocabulary.targets("abd")[-1]] = 0.5  # the runner-up to that blank
    recognizer.favour(["abd"])
    assert recognizer.transcribe([logits])[0].text == "abd c"


def test_parakeets_encoder_can_be_named_as_the_target(train, tmp_path):
    model = f"model.name={tiny_families.write_parakeet(tmp_path / 'model')}"
    options = ["adapter.targets=encoder", "model.gradient_checkpointing=true", "callbacks=minimal"]
    first, second = validations(train("model=parakeet_ctc", model, *options), "val/loss").values()
    assert second < first


SUBWORDS_IN_A_FRESH_PROCESS = """
import json, sys
from eartune.recognizers.ctc.subwords import SubwordVocabulary
print(json.dumps(SubwordVocabulary.of_texts(sys.argv[1:]).tokenizer.get_vocab()))
"""


@pytest.mark.slow
def test_each_process_makes_the_same_subwords_which_are_fewer_than_characters():
    texts = [clip["text"] for clip in tiny.read_manifest(DEMO_CORPUS / "train.jsonl")]
    vocabulary = SubwordVocabulary.of_texts(texts)
    other = subprocess.check_output([sys.executable, "-c", SUBWORDS_IN_A_FRESH_PROCESS, *texts])
    assert json.loads(other) == vocabulary.tokenizer.get_vocab()
    assert 2 * len(vocabulary.targets(texts[0])) < len(texts[0])


def test_a_label_that_outruns_its_frames_is_reported_once(tmp_path, caplog):
    recognizer = ParakeetRecognizer(str(tiny_families.write_parakeet(tmp_path)))
    recognizer.model.train()
    assert recognizer.loss(encode(recognizer, CLIPS[:2]), ["a b " * 9] * 2).tokens == 0
    assert caplog.text.count("more tokens than its clip has frames") == 1


def test_mms_names_what_is_wrong_with_a_language(tmp_path, tiny_ctc_model):
    folder = str(tiny_families.write_mms(tmp_path))
    with pytest.raises(EartuneError, match=r"target_lang=de .* is not one of the 2 .* such as deu"):
        CtcRecognizer(folder, target_lang="de")
    with pytest.raises(EartuneError, match="no languages to choose from"):
        CtcRecognizer(str(tiny_ctc_model), target_lang="deu")
    assert CtcRecognizer(folder).vocabulary.targets("f") == [5]
    with pytest.raises(EartuneError, match=r"would hear de as eng.* model.target_lang"):
        CtcRecognizer(folder).resolve_language("de")
    (tmp_path / "adapter.deu.safetensors").write_text("cut short")
    with pytest.raises(EartuneError, match=r"adapter\.deu\.safetensors"):
        CtcRecognizer(folder, target_lang="deu")
    (tmp_path / "adapter.deu.safetensors").unlink()
    with pytest.raises(EartuneError, match=r"needs the file adapter\.deu\.safetensors"):
        CtcRecognizer(folder, target_lang="deu")


def test_an_adapter_of_one_language_does_not_fit_another(train, tmp_path):
    options = ["model=mms", f"model.name={tiny_families.write_mms(tmp_path / 'model')}"]
    run = train(*options, "model.target_lang=deu", "trainer.max_epochs=1")
    assert ModelSource.find(run.path).origin.model_options == {"target_lang": "deu"}
    start = f"adapter.start_from={run.adapters_path / 'best'}"
    with pytest.raises(EartuneError, match="does not fit"):
        train(*options, "model.target_lang=eng", start, name="other")


def test_each_language_of_mms_is_a_base_model_of_its_own(train, tiny_corpus, tmp_path):
    options = ["model=mms", f"model.name={tiny_families.write_mms(tmp_path / 'model')}"]
    options.append("trainer.max_steps=1")
    runs = [train(*options, f"model.target_lang={code}", name=code).path for code in ("deu", "eng")]
    scores = eartune.compare(runs, test_sets=[tiny_corpus]).test_set_scores
    assert {label.rpartition(" ")[2] for label, _ in scores[:2]} == {"(deu)", "(eng)"}


def test_min_nan_is_a_language_and_no_number(tmp_path):
    overrides = ["model=mms", "model.target_lang=nan", "data.language=nan"]
    config = compose_training(overrides, tmp_path).config
    assert config["model"]["target_lang"] == config["data"]["language"] == "nan"
