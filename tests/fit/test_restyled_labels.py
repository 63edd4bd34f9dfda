"""`data.restyle`, with a tiny model that is made to write a capital and a full stop."""

import json
import shutil

import pytest
from lightning.pytorch import Callback

from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.protocol import Transcript
from tests.support import faults, tiny
from tests.support.runs import outcome

DECODES = "the base model hears clips"


class Labels(Callback):
    def __init__(self):
        self.seen = {}

    def on_train_batch_start(self, trainer, module, batch, index):
        self.seen |= {c.utterance.id: c.label for c in batch.clips if c.label}


@pytest.fixture(autouse=True)
def _styled_model(monkeypatch, tmp_path):
    transcribe = WhisperRecognizer.transcribe

    def styled(self, encoded):
        return [Transcript(f"{t.text.capitalize()}.", t.runaway) for t in transcribe(self, encoded)]

    monkeypatch.setattr(WhisperRecognizer, "transcribe", styled)
    monkeypatch.setenv("EARTUNE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def restyling(train, trained_model):
    def run(*overrides, **options):
        plain = [f"model.name={trained_model}", "data.restyle=auto", "data.joined_share=0"]
        return train(*plain, *overrides, **options)

    return run


def rewritten(tiny_corpus, folder, rewrite):
    shutil.copytree(tiny_corpus, folder)
    for manifest in folder.glob("*.jsonl"):
        clips = tiny.read_manifest(manifest)
        tiny.write_manifest(manifest, [clip | {"text": rewrite(clip["text"])} for clip in clips])
    return folder


@pytest.mark.parametrize("rewrite", [str, str.upper])
def test_the_steps_the_log_and_the_folder_have_the_same_restyled_labels(
    restyling, tiny_corpus, tmp_path, rewrite
):
    labels, corpus = Labels(), rewritten(tiny_corpus, tmp_path / "corpus", rewrite)
    run = restyling(f"data.root={corpus}", callbacks=[labels])
    stored = {line["id"]: line["label"] for line in run.read_labels() if line["split"] == "train"}
    assert labels.seen == stored
    texts = [clip["text"] for clip in tiny.read_manifest(tiny_corpus / "train.jsonl")]
    assert [label.lower().strip(".") for label in stored.values()] == texts
    assert sum(label[0].isupper() and label.endswith(".") for label in stored.values()) > 12
    assert f'"{next(iter(stored.values()))}"' in run.log_path.read_text()
    assert not any("." in clip.reference for clip in run.read_predictions("best_validation"))


@pytest.mark.parametrize(
    ("rewrite", "options", "is_restyled"),
    [
        ("{}!".format, [], False),
        ("{}!".format, ["data.restyle=true"], True),
        (str, ["data.restyle=false"], False),
        (str, ["scoring.normalizer=none"], False),
    ],
)
def test_which_corpora_are_restyled(
    restyling, tiny_corpus, tmp_path, rewrite, options, is_restyled
):
    labels, corpus = Labels(), rewritten(tiny_corpus, tmp_path / "corpus", rewrite)
    run = restyling(f"data.root={corpus}", "trainer.max_steps=1", *options, callbacks=[labels])
    assert any(label.endswith(".") for label in labels.seen.values()) == is_restyled
    assert run.labels_path.exists() == (DECODES in run.log_path.read_text()) == is_restyled


def test_a_second_run_takes_the_transcripts_from_the_cache_and_is_the_same(restyling):
    first, second = restyling(name="first"), restyling(name="second")
    assert [DECODES in run.log_path.read_text() for run in (first, second)] == [True, False]
    assert outcome(first) == outcome(second)


def test_a_resumed_run_keeps_its_labels_though_the_model_now_hears_otherwise(
    restyling, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        faults.signal_at("eartune.training.module.SpeechModule.training_step", 2, "SIGTERM", patch)
        with pytest.raises(SystemExit):
            restyling()
    began_with = (tmp_path / "run" / "labels.jsonl").read_bytes()
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr("eartune.fit.restyler.restyled", lambda *_: "b")
    assert restyling().labels_path.read_bytes() == began_with


def test_a_label_is_not_restyled_past_the_models_limit(restyling, monkeypatch):
    monkeypatch.setattr("eartune.fit.restyler.restyled", lambda label, *_: label + "!" * 24)
    labels = [line["label"] for line in restyling("trainer.max_steps=1").read_labels()]
    assert labels
    assert not any("!" in label for label in labels)


def test_a_ctc_model_has_no_style_to_give(train, refusal, tiny_ctc_model):
    ctc = ["model=wav2vec2", f"model.name={tiny_ctc_model}", "trainer.max_steps=1"]
    assert not train(*ctc, "data.restyle=auto").labels_path.exists()
    assert "Leave it at auto" in refusal(*ctc, "data.restyle=true", name="forced")
    assert "data.restyle=yes must be auto, true or false" in refusal(
        "data.restyle=yes", name="slip"
    )


def test_check_shows_the_labels_that_a_run_trains_on(
    restyling, eartune, tiny_corpus, trained_model
):
    lines = restyling("trainer.max_steps=1").read_labels()
    trained = {line["id"]: line["label"] for line in lines if line["split"] == "train"}

    def shown(*options):
        checked = json.loads(eartune("check", tiny_corpus, "--json", *options).out)
        return {each["id"]: each["label"] for each in checked["examples"]}, checked["notes"]

    examples, (note,) = shown("--model", trained_model)
    assert len(examples) == 3
    assert examples.items() <= trained.items()
    assert "data.restyle" in note
    bare, notes = shown("--model", trained_model, "--restyle", "false")
    assert (bare != examples, notes) == (True, [])
    examples, (note,) = shown()  # whose model can't be had in these tests
    assert (examples, "The clips above lack them" in note) == (bare, True)
