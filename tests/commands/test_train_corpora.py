"""How a run treats what its corpora hold."""

import re

import numpy as np
import pytest
import soundfile

from tests.support import tiny
from tests.support.runs import validations


@pytest.fixture
def corpus(tmp_path):
    return tiny.write_corpus(tmp_path / "mine", train=24, val=12, seed=4)


def edit(manifest, change):
    clips = tiny.read_manifest(manifest)
    for index, clip in enumerate(clips):
        clip.update(change(index, clip) or {})
    tiny.write_manifest(manifest, clips)


def test_changing_the_references_does_not_change_the_hypotheses(train, corpus):
    options = [f"data.root={corpus}", "trainer.max_epochs=5", "scoring.monitor=cer"]
    first = train(*options, "trainer.check_val_every_n_epoch=5", "callbacks=minimal")
    edit(corpus / "val.jsonl", lambda *_: {"text": "f f"})
    second = train(*options, "trainer.check_val_every_n_epoch=5", "callbacks=minimal", name="other")
    old, new = (run.read_predictions("best_validation") for run in (first, second))
    assert [clip.hypothesis for clip in old] == [clip.hypothesis for clip in new]
    assert validations(first, "val/loss") != validations(second, "val/loss")


def test_the_test_split_never_steers_training(train, corpus):
    first = train(f"data.root={corpus}")
    edit(corpus / "test.jsonl", lambda *_: {"text": "f f"})
    assert (
        train(f"data.root={corpus}", name="other").read_summary().best == first.read_summary().best
    )


def test_clips_over_the_models_limits_are_named_first_skipped_in_training_and_still_scored(
    train, corpus, capsys
):
    for split in ("train", "val"):
        soundfile.write(corpus / f"{split}0.wav", tiny.tones("a b", 2), 16_000)
        changes = [{"duration": 4.0}, {"text": "a " * tiny.MAX_TOKENS}]
        edit(corpus / f"{split}.jsonl", lambda i, _, c=changes: c[i] if i < 2 else None)
    run = train(f"data.root={corpus}", "data.max_bad_share=0.2")
    shown = capsys.readouterr()
    for place in ("train.jsonl:1", "train.jsonl:2", "val.jsonl:1", "val.jsonl:2"):
        assert place in shown.err
        assert any(problem["where"].endswith(place) for problem in run.read_problems())
    assert "mine: 22 clips" in shown.out
    assert run.read_summary().best["utterances"] == 12


def test_each_corpus_may_name_its_own_encoding(train, corpus, tmp_path):
    extra = tiny.write_corpus(tmp_path / "extra", train=4, val=4, seed=3)
    for manifest in (corpus / "train.jsonl", extra / "train.jsonl"):
        marked = manifest.read_text().replace("{", '{"note": "děkuji", ')
        manifest.write_bytes(marked.encode("cp1250"))
    options = [f"data.root={corpus}", f"+data.extra.more.root={extra}", "trainer.max_epochs=1"]
    run = train(*options, "data.encoding=iso8859-2", "+data.extra.more.encoding=cp1250")
    said = run.log_path.read_text()
    assert re.findall(r"Encoding: (?!utf)(.*)\.", said) == [
        "iso8859-2",
        "cp1250",
    ]


def test_a_clip_that_breaks_during_the_run_is_skipped_in_training_but_never_scored(
    train, refusal, corpus, monkeypatch
):
    from eartune.training.module import SpeechModule

    def damage(module):
        module.train()
        (corpus / broken).write_bytes(b"gone")

    monkeypatch.setattr(SpeechModule, "on_fit_start", damage)
    broken = "train3.wav"
    run = train(f"data.root={corpus}", "data.batch_size=1")
    assert run.read_summary().status == "completed"
    assert [problem["where"] for problem in run.read_problems()] == [f"{corpus}/train.jsonl:4"]
    broken = "val3.wav"
    assert "val.jsonl:4 can no longer be read" in refusal(f"data.root={corpus}", name="other")


def test_too_many_bad_clips_refuse_the_run(refusal, corpus):
    for index in range(4):
        (corpus / f"train{index}.wav").unlink()
    assert "data.max_bad_share" in refusal(f"data.root={corpus}")


def test_without_other_splits_validation_is_held_out_and_scored_at_the_end(train, tmp_path, capsys):
    corpus = tiny.write_corpus(tmp_path / "only", train=24, val=0, test=0)
    summary = train(f"data.root={corpus}").read_summary()
    assert summary.final["split"] == "val"
    assert "held" in capsys.readouterr().out.lower()


def test_capitals_are_trained_as_sentence_case_and_the_run_says_so(train, corpus, capsys):
    from tests.support.runs import last_weights

    edit(corpus / "train.jsonl", lambda _, clip: {"text": clip["text"].capitalize()})
    expected = last_weights(train(f"data.root={corpus}"))
    edit(corpus / "train.jsonl", lambda _, clip: {"text": clip["text"].upper()})
    assert last_weights(train(f"data.root={corpus}", name="capitals")) == expected
    assert capsys.readouterr().out.count("sentence case") == 1


def test_a_missing_language_is_detected_logged_and_stored(train, corpus, capsys):
    edit(corpus / "train.jsonl", lambda *_: {"language": None})
    (languages,) = train(f"data.root={corpus}").read_provenance()["languages"]
    assert any(f"detected {language}" in capsys.readouterr().out for language in languages[:1])
    forced = train(f"data.root={corpus}", "data.language=German", name="forced")
    assert forced.read_provenance()["languages"] == [["de"]]


def test_a_script_without_spaces_is_monitored_by_cer(train, corpus, capsys):
    texts = np.random.default_rng(0).choice(["你好", "再见", "谢谢你"], 12)
    edit(corpus / "val.jsonl", lambda index, _: {"text": str(texts[index])})
    summary = train(f"data.root={corpus}").read_summary()
    assert summary.monitor == "cer"
    assert "val/cer improved" in capsys.readouterr().out


def test_tags_can_be_dropped_and_the_normaliser_replaced(train, corpus):
    words = sum(len(clip["text"].split()) for clip in tiny.read_manifest(corpus / "test.jsonl"))
    edit(corpus / "test.jsonl", lambda _, clip: {"text": f"[noise] {clip['text']}"})
    own = "scoring.normalizer={_target_:html.escape,_partial_:true}"
    final = train(f"data.root={corpus}", "data.drop_tags=true", own).read_summary().final
    assert (final["words"], final["normalizer"]) == (words, "html.escape")


def test_a_mix_trains_on_both_and_monitors_the_chosen_set(train, corpus, capsys):
    extra = [f"+data.extra.other.root={corpus}", "+data.extra.other.weight=0.5"]
    run = train(*extra, "data.monitor=other", "callbacks=minimal")
    assert run.read_summary().steps == 2 * (4 + 2)
    assert validations(run) == validations(run, "val/other/wer")
    assert validations(run, "val/words") != validations(run, "val/tones/words")
    assert run.read_summary().best["utterances"] == 12
    assert "(tones " in capsys.readouterr().out


def test_a_corpus_of_no_weight_is_only_validated(train, corpus):
    run = train(f"+data.extra.other={{root:{corpus},weight:0}}")
    assert run.read_summary().steps == 8
    assert validations(run, "val/other/wer")


def test_cer_is_monitored_where_a_word_takes_many_tokens(train, tmp_path):
    corpus = tiny.write_corpus(tmp_path / "long words")
    for manifest in corpus.glob("*.jsonl"):
        tiny.write_manifest(manifest, [c | {"text": "മലയാളം"} for c in tiny.read_manifest(manifest)])
    options = [f"data.root='{corpus}'", "trainer.max_steps=1"]
    assert train(*options).read_summary().monitor == "cer"
    assert train(*options, "~scoring.max_tokens_per_word", name="b").read_summary().monitor == "wer"
