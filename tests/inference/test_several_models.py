"""`eartune evaluate` with more than one model."""

import json

import pytest

import eartune as library
from eartune.corpora import Utterance
from eartune.inference.corpus_scoring import CorpusScore
from eartune.inference.model_choice import Candidate, rank_models
from eartune.recognizers.protocol import Transcript
from eartune.scoring import figures_of, make_normalizer
from eartune.training.evaluation import Prediction


def test_models_are_ranked_with_paired_differences_speed_and_size(
    eartune, tiny_model, trained_model, tiny_ctc_model, tiny_corpus
):
    models = [tiny_model, tiny_ctc_model, trained_model]
    ranking = json.loads(eartune("evaluate", *models, "--json", tiny_corpus).out)
    best, *others = ranking["models"]
    assert (best["model"], best["difference"], len(others)) == (str(trained_model), None, 2)
    for each in ranking["models"]:
        alone = library.evaluate(each["model"], tiny_corpus)
        assert alone.to_json().items() <= each.items()
        assert each["speed"] > 0
        assert 10_000 < each["parameters"] < 100_000
    for each in others:
        assert each["difference"]["delta"] == pytest.approx(each["wer"] - best["wer"])
    shown = eartune("evaluate", *models, tiny_corpus, "--telephone").out
    assert all(heading in shown for heading in ("behind the best", "speed", "size", "telephone"))


def test_all_are_counted_in_one_language():
    normalizer, clip = make_normalizer(), Utterance("1", "1.wav", "KAPIYI AÇTI VE ÇIKTI", 1.0)

    def candidate(name, heard, language):
        own = [Prediction.of(clip, Transcript(heard, False), normalizer, language)]
        return Candidate(name, CorpusScore(own, figures_of(own, normalizer)), 1.0, None)

    right = candidate("right", "kapıyı açtı ve çıktı", "und")
    choice = rank_models([right, candidate("wrong", "kapıyı açtı da çıktı", "tr")], {}, normalizer)
    assert right.score.wer > 0
    assert [(each.model, each.score.wer) for each in choice.models] == [
        *[("right", 0), ("wrong", 0.25)]
    ]


def test_no_model_is_scored_on_clips_that_another_trained_on(train, tiny_model, tiny_corpus):
    run = train("trainer.max_steps=1")
    with pytest.raises(library.EartuneError, match="trained on all 16"):
        library.evaluate([tiny_model, run.path], tiny_corpus / "train.jsonl")


def test_one_that_fails_does_not_lose_the_others(eartune, tiny_model, tiny_corpus, tmp_path):
    printed = eartune("evaluate", tmp_path, tiny_model, tiny_corpus, "--json", exit_code=1)
    ranking = json.loads(printed.out)
    assert [each["model"] for each in ranking["models"]] == [str(tiny_model)]
    assert "is no run, adapter or model" in ranking["failed"][str(tmp_path)]
    options = "--predictions", tmp_path / "p.jsonl"
    refused = eartune("evaluate", tmp_path, tiny_model, tiny_corpus, *options, exit_code=2)
    assert "for one model" in refused.err
