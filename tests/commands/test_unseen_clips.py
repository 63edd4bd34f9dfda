"""What a model trained on follows it to later runs, its exports and every score."""

import json
import shutil

import pytest

import eartune as library
from eartune.audio.decoding import load_audio
from eartune.audio.pauses import pieces_of
from eartune.inference.opening import ModelSource
from tests.support import tiny


def scored(eartune, *arguments):
    return json.loads(eartune("evaluate", *arguments, "--json").out)


def test_another_corpus_does_not_bring_the_test_clips_into_training(train, tiny_corpus, tmp_path):
    other = tiny.write_corpus(tmp_path / "other", train=4, val=0, test=0, seed=5)
    copies = tiny.read_manifest(tiny_corpus / "test.jsonl")
    for clip in copies:
        shutil.copy(tiny_corpus / clip["audio_filepath"], other)
    tiny.write_manifest(other / "train.jsonl", tiny.read_manifest(other / "train.jsonl") + copies)
    tiny.write_manifest(other / "copies.jsonl", copies)
    extra = [f"+data.extra.a.root={other}/train.jsonl", f"+data.extra.b.root={other}/copies.jsonl"]
    run = train(*extra, "trainer.max_epochs=1")
    sizes = run.read_provenance()["data"]["train"]
    assert {name: size["clips"] for name, size in sizes.items()} == {"tones": 16, "a": 3}
    assert any("are not trained on: 10" in warning for warning in run.read_summary().warnings)
    assert "left_out" not in library.evaluate(run.path, tiny_corpus).to_json()


@pytest.mark.parametrize("start", ["adapter.start_from", "model.name"])
def test_a_run_inherits_what_its_starting_point_trained_on(
    train, refusal, tiny_corpus, tmp_path, start
):
    first = train("trainer.max_epochs=1", name="first")
    if start == "model.name":
        library.export(first.path, moved := tmp_path / "moved")
    else:
        moved = shutil.copytree(first.adapters_path / "best", tmp_path / "moved")
    other = tiny.write_corpus(tmp_path / "other", seed=5)
    options = [f"{start}={moved}", f"data.root={other}", "trainer.max_epochs=1"]
    assert "starts from has trained on it" in refusal(
        *options, f"data.test={tiny_corpus}/train.jsonl"
    )
    second = train(*options, name="second")
    assert library.evaluate(second.path, tiny_corpus, split="train").figures["trained_on"] == 16


def test_only_unseen_clips_are_scored_and_no_validation_rate_is_published(train, eartune, tmp_path):
    corpus = tiny.write_corpus(tmp_path / "flat", train=20, val=0, test=0)
    run = train(f"data.root={corpus}", "trainer.max_epochs=1")
    eartune("export", run.path, export := tmp_path / "out")
    for model in (run.path, export):
        assert scored(eartune, model, corpus)["utterances"] == 2
        assert scored(eartune, model, corpus, "--split", "train")["trained_on"] == 18
    rows = json.loads(eartune("compare", run.path, "--test-sets", corpus, "--json").out)[
        "test_sets"
    ]
    assert [row["scores"]["flat"]["utterances"] for row in rows] == [2, 2]

    held_out = {clip.id for clip in run.read_predictions("final")}
    clips = tiny.read_manifest(corpus / "train.jsonl")
    seen = [c for c in clips if c["audio_filepath"].removesuffix(".wav") not in held_out]
    tiny.write_manifest(corpus / "seen.jsonl", seen)
    assert "--split train" in eartune("evaluate", export, corpus / "seen.jsonl", exit_code=2).err

    card = (export / "README.md").read_text()
    assert ("model-index" in card, "This is no test result" in card) == (False, True)


def test_a_card_publishes_no_rate_from_aligned_clips(train, tmp_path):
    corpus = tiny.write_corpus(tmp_path / "aligned")
    clips = tiny.read_manifest(corpus / "test.jsonl")
    tiny.write_manifest(corpus / "test.jsonl", [clip | {"aligned": True} for clip in clips])
    library.export(train(f"data.root={corpus}", "trainer.max_epochs=1").path, tmp_path / "out")
    card = (tmp_path / "out" / "README.md").read_text()
    assert ("model-index" in card, "`eartune align` could match" in card) == (False, True)


def test_an_id_that_two_splits_have_must_name_its_split(train, refusal, tmp_path):
    corpus, file = tiny.write_corpus(tmp_path / "numbered"), tmp_path / "exclude.txt"
    for manifest in corpus.glob("*.jsonl"):
        clips = tiny.read_manifest(manifest)
        tiny.write_manifest(manifest, [clip | {"id": f"n{i}"} for i, clip in enumerate(clips)])
    options = [f"data.root={corpus}", f"data.exclude={file}", "trainer.max_steps=1"]
    file.write_text("n1\n")
    assert "exclude.txt:1: 'n1' is the id of a clip in each of train and" in refusal(*options)
    file.write_text("train/n1\n")
    assert train(*options).read_provenance()["excluded"] == {"train": 1}


def test_a_long_test_clip_is_cut_at_its_pauses(trained_model, tmp_path):
    texts, pause = ["a b c d", "e f a b", "c a e d"], 0 * tiny.tones("a a a a a")
    tiny.write_audio(tmp_path / "long.wav", *(p for t in texts for p in (tiny.tones(t), pause)))
    clip = {"audio_filepath": "long.wav", "text": " ".join(texts), "language": "en"}
    tiny.write_manifest(tmp_path / "test.jsonl", [clip])
    (heard,) = library.evaluate(trained_model, tmp_path).predictions
    listener, audio = ModelSource.find(trained_model).listen(), load_audio(tmp_path / "long.wav")
    pieces = [audio[round(16_000 * a) : round(16_000 * b)] for a, b in pieces_of(audio, 3)]
    assert len(pieces) == 3
    each = listener.transcribe(listener.encode(pieces, ["en"] * 3))
    assert heard.hypothesis == " ".join(transcript.text for transcript in each)
