"""Each clip is heard in its own language, or the command says that it can't tell."""

import json
import shutil
from types import SimpleNamespace

import pytest

import eartune as library
from eartune.corpora import prepare_evaluation
from eartune.corpora.records import ModelLimits
from eartune.errors import EartuneError
from eartune.inference.opening import ModelSource
from eartune.training.language_detection import detect_language, language_beside
from tests.support import tiny, tiny_families

ENGLISH, RUSSIAN = "the train is late again this morning", "поезд опять опаздывает"
KICHWA = "ñukaka shamunimi kayakama wawakunawan"


def unstated(folder, *texts):
    """Six clips for each text, with no language."""
    tiny.write_corpus(folder, train=6 * len(texts), val=0, test=0, seed=9)
    clips = tiny.read_manifest(folder / "train.jsonl")
    rows = [
        {"audio_filepath": clip["audio_filepath"], "text": texts[index // 6]}
        for index, clip in enumerate(clips)
    ]
    tiny.write_manifest(folder / "train.jsonl", rows)
    return folder


def hearing(*clips):
    """A model that gives the clips these chances, in turn."""
    unlikely = dict.fromkeys(("en", "de", "es", "mi", "ru", "fa", "ta", "ml", "zh"), 0.001)

    def language_chances(waveforms):
        return [unlikely | clips[index % len(clips)] for index in range(len(waveforms))]

    limits = ModelLimits(30, 448, len)
    return SimpleNamespace(limits=limits, language_chances=language_chances, translates_into=None)


@pytest.mark.parametrize(
    ("texts", "chances", "expected"),
    [
        ([ENGLISH], [{"en": 0.6, "zh": 0.3}, {"zh": 0.95, "en": 0.03}], "en"),  # with an accent
        (["കേരളം"], [{"ta": 0.6, "ml": 0.1}], "ml"),  # which alone has that script
        ([ENGLISH, RUSSIAN], [{"en": 0.99}], "several scripts: Latin, Cyrillic"),
        ([ENGLISH], [{"en": 0.99}, {"de": 0.99}], "hears several: de, en"),
        ([KICHWA], [{"mi": 0.3, "es": 0.25, "de": 0.2}], "can't tell it: it may be mi, es"),
        (["ᏣᎳᎩ"], [{"en": 0.9}], "none that is written in Cherokee"),
    ],
)
def test_a_language_is_detected_only_where_there_is_one_that_can_be_told(
    tmp_path, texts, chances, expected
):
    split = prepare_evaluation(unstated(tmp_path, *texts))
    if len(expected) == 2:
        assert detect_language("It", split, hearing(*chances)) == expected
    else:
        with pytest.raises(EartuneError, match=rf"{expected}.* with data.language"):
            detect_language("It", split, hearing(*chances), "data.language")


@pytest.mark.parametrize(
    ("trained", "text", "chances", "expected"),
    [
        ("fa", ENGLISH, {"en": 0.9}, "en"),
        ("de", ENGLISH, {"en": 0.9}, "en"),
        ("es", KICHWA, {"mi": 0.9}, "es"),  # a borrowed token
        ("fa", KICHWA, {"mi": 0.9}, None),
    ],
)
def test_a_tuned_models_language_yields_to_a_corpus_that_is_clearly_in_another(
    tmp_path, trained, text, chances, expected
):
    split = prepare_evaluation(unstated(tmp_path, text))
    if expected:
        assert language_beside(trained, split, hearing(chances)) == expected
    else:
        with pytest.raises(EartuneError, match="--language"):
            language_beside(trained, split, hearing(chances))


def test_a_run_on_two_unstated_scripts_is_refused(refusal, tmp_path):
    corpus = unstated(tmp_path / "mixed", "a b", "да")
    assert "several scripts" in refusal(f"data.root={corpus}")


def test_every_row_of_a_comparison_hears_a_test_set_in_one_language(train, tiny_model, tmp_path):
    runs = [
        train(f"data.language={code}", "trainer.max_epochs=1", name=code) for code in ("en", "de")
    ]
    corpus = unstated(tmp_path / "general", "a b")
    comparison = library.compare([run.path for run in runs], test_sets=[corpus])
    detected = library.evaluate(tiny_model, corpus).figures["languages"]
    assert [scores["general"]["languages"] for _, scores in comparison.test_set_scores] == [
        detected
    ] * 3
    assert f"general ({detected[0]}) WER" in comparison.table("csv")


@pytest.mark.parametrize("way", ["named", "forced"])
def test_a_checkpoints_own_language_and_task_are_honoured(
    tiny_model, refusal, train, tmp_path, way
):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    settings = json.loads((model / "generation_config.json").read_text())
    forced = [[1, settings["lang_to_id"]["<|de|>"]], [2, settings["task_to_id"]["translate"]]]
    named = {"language": "german", "task": "translate"}
    settings |= named if way == "named" else {"forced_decoder_ids": forced}
    (model / "generation_config.json").write_text(json.dumps(settings))

    assert library.Transcriber(model).language == "de"
    corpus = unstated(tmp_path / "corpus", "a b")
    score = library.evaluate(model, corpus).figures
    assert (score["languages"], "chrf" in score) == (["de"], True)
    library.export(model, tmp_path / "out")
    exported = ModelSource.find(tmp_path / "out").listen()
    assert (exported.language, exported.task) == ("de", "translate")

    options = [f"model.name={model}", f"data.root={corpus}", "trainer.max_steps=1"]
    assert "Set model.task=translate" in refusal(*options)
    assert train(*options, "model.task=translate").read_provenance()["languages"] == [["de"]]


def test_mms_loads_the_language_that_is_asked_for_or_stated(tiny_corpus, tmp_path):
    mms = tiny_families.write_mms(tmp_path / "mms")

    def heard(corpus, language=None):
        return [c.hypothesis for c in library.evaluate(mms, corpus, language=language).predictions]

    assert heard(tiny_corpus, "deu") == heard(tiny_corpus, "de") != heard(tiny_corpus, "eng")
    assert heard(tiny_corpus) == heard(tiny_corpus, "eng")
    with pytest.raises(EartuneError, match=r"can't tell which is spoken.*--language"):
        heard(unstated(tmp_path / "unstated", "a"))
