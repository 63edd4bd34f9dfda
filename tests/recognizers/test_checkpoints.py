import json
import os
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from eartune.batching.clip_set import ClipSet
from eartune.corpora import Utterance
from eartune.errors import EartuneError
from eartune.recognizers import CtcRecognizer, WhisperRecognizer
from eartune.recognizers.ctc.vocabulary import CtcVocabulary
from eartune.recognizers.whisper.words import weigh_tokens
from tests.support import tiny


@pytest.fixture
def whisper(trained_model, tmp_path):
    return shutil.copytree(trained_model, tmp_path / "whisper")


@pytest.fixture
def ctc(tiny_ctc_model, tmp_path):
    return shutil.copytree(tiny_ctc_model, tmp_path / "ctc")


def written(vocabulary, text):
    return "".join(vocabulary.tokenizer.convert_ids_to_tokens(vocabulary.targets(text)))


@pytest.mark.parametrize("word", ["fuß", "δρόμος", "น้ำ", "می\u200cروم", "ﬁn"])
def test_ctc_labels_keep_their_spelling(word):
    assert written(CtcVocabulary.of_texts([f"«{word}!»"]), f"{word}, {word}") == f"{word}|{word}"


def test_a_vocabulary_without_a_letter_gets_its_folded_form():
    assert written(CtcVocabulary.of_texts(["fuss"]), "Fuß") == "fuss"


def test_turkish_labels_are_lowered_as_turkish():
    clips = [Utterance("", "", "SICAK İÇ", 1, language=language) for language in ("tr", "en")]
    labelled = ClipSet("", clips, {"tr": "tr", "en": "en"}, lower_case=True)
    assert [labelled.label(clip) for clip in clips] == ["sıcak iç", "sicak iç"]


def test_words_added_to_whispers_tokenizer_stay(whisper):
    tokenizer = transformers.AutoTokenizer.from_pretrained(whisper)
    tokenizer.add_tokens(["keel"])
    tokenizer.save_pretrained(whisper)
    with pytest.raises(EartuneError, match="resize_token_embeddings"):
        WhisperRecognizer(str(whisper))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper)
    rows = model.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight.data
    rows[-1] = 1.2 * rows[tokenizer.convert_tokens_to_ids("Ġa")]  # so that it says keel for a
    model.save_pretrained(whisper)

    recognizer = WhisperRecognizer(str(whisper))
    assert recognizer.tokens.text(recognizer.tokens.targets("a keel b")) == "a keel b"
    assert "keel" in recognizer.transcribe_words([tiny.tones("a a a")], "en")[0].text


def test_a_whisper_without_a_tokenizer_is_refused(whisper, eartune, tiny_corpus):
    for file in whisper.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(EartuneError, match="no tokenizer files"):
        WhisperRecognizer(str(whisper))
    said = eartune("evaluate", whisper, tiny_corpus, exit_code=2).err
    assert f"The model {whisper} has no tokenizer files" in said  # `evaluate` has no model.name


def test_a_teachers_alignment_heads_are_replaced(whisper):
    path = whisper / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"alignment_heads": [[9, 7]]}))
    recognizer = WhisperRecognizer(str(whisper))
    encoded = recognizer.encode([tiny.tones("a b")], ["en"])
    evidence = weigh_tokens(recognizer.model, encoded.prompts[0], [1, 2], encoded.groups[0])
    torch.testing.assert_close(evidence.attention.sum(dim=1), torch.ones(2))


def test_a_missing_ctc_head_is_trained_and_saved(ctc, train, eartune, tiny_corpus):
    weights = load_file(ctc / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "lm_head" not in k}, ctc / "model.safetensors")
    assert "has no head" in eartune("evaluate", ctc, tiny_corpus, exit_code=2).err
    run = train("model=wav2vec2", f"model.name={ctc}")
    saved = load_file(run.adapters_path / "best" / "adapter_model.safetensors")
    assert any("lm_head" in name and tensor.any() for name, tensor in saved.items())
    score = json.loads(eartune("evaluate", run.path, tiny_corpus, "--json").out)
    assert score["cer"] == run.read_summary().final["cer"]


def test_other_missing_weights_are_refused(ctc):
    weights = load_file(ctc / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "q_proj" not in k}, ctc / "model.safetensors")
    with pytest.raises(EartuneError, match="lacks 2 of the model's weights"):
        CtcRecognizer(str(ctc))


def test_pickled_weights_are_loaded_but_never_run(ctc, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    expected, weights = CtcRecognizer(str(ctc)).fingerprint, load_file(ctc / "model.safetensors")
    torch.save(weights, ctc / "pytorch_model.bin")
    (ctc / "model.safetensors").unlink()
    assert CtcRecognizer(str(ctc)).fingerprint == expected
    torch.save(weights | {"more": MakesAFolder()}, ctc / "pytorch_model.bin")
    with pytest.raises(EartuneError, match="runs no code"):
        CtcRecognizer(str(ctc))
    assert not (tmp_path / "made").exists()
