import json
import random
from dataclasses import asdict

import jiwer
import numpy as np
import pytest

from eartune.errors import EartuneError
from eartune.scoring import ScoredClip, make_normalizer, paired_difference, score_clip, total_score
from eartune.scoring.edits import unnormalized_wer

NORMALIZER = make_normalizer()


def scored(references, hypotheses):
    pairs = enumerate(zip(references, hypotheses, strict=True))
    return [score_clip(str(index), None, *pair, NORMALIZER) for index, pair in pairs]


def clips_with(errors, speakers=None):
    """Ten words each, of which so many are wrong."""
    speakers = speakers or [None] * len(errors)
    return [
        ScoredClip(f"clip{index}", speaker, "", "", 10, wrong, 0, 0, 50, wrong)
        for index, (wrong, speaker) in enumerate(zip(errors, speakers, strict=True))
    ]


def width(clips):
    low, high = total_score(clips, "default").wer_interval
    return high - low


@pytest.mark.parametrize("seed", range(20))
def test_counts_equal_jiwers_on_random_texts(seed):
    generator = random.Random(seed)
    words = ["a", "an", "the", "tower", "café", "नमस्ते", "ഉണ്ടായി", "007"]
    references, hypotheses = (
        [" ".join(generator.choices(words, k=generator.randint(0, 12))) for _ in range(50)]
        for _ in range(2)
    )
    score = total_score(scored(references, hypotheses), "default")
    expected = jiwer.process_words(references, hypotheses)
    assert score.substitutions == expected.substitutions
    assert score.deletions == expected.deletions
    assert score.insertions == expected.insertions
    assert score.wer == expected.wer
    assert score.cer == jiwer.cer(references, hypotheses)


def test_the_rate_is_of_all_words_not_a_mean_of_clips():
    assert total_score(scored(["a b c d", "e"], ["a b c d", "x"]), "default").wer == 0.2


def test_words_on_silence_are_insertions_and_rates_are_not_clipped():
    score = total_score(scored(["", "go"], ["thank you all", "go"]), "default")
    assert (score.insertions, score.words, score.wer) == (3, 1, 3.0)


@pytest.mark.parametrize("hypotheses", [[], [""], ["hello there"]])
def test_a_score_without_reference_words_has_no_rate_but_the_words_heard(hypotheses):
    score = total_score(scored([""] * len(hypotheses), hypotheses), "default").to_json()
    assert (score["wer"], score["cer"], score["wer_interval"]) == (None, None, None)
    heard = "".join(hypotheses)
    assert (score["words_heard"], score["clips_with_words"]) == (len(heard.split()), bool(heard))


def test_optional_spaces_in_chinese_are_not_character_errors():
    (clip,) = scored(["今天 天气 很好"], ["今天天气很差。"])
    assert (clip.characters, clip.character_errors) == (6, 1)


def test_the_unnormalised_rate_shows_lost_case_and_punctuation():
    clips = scored(["Hello, big world."], ["hello big world"])
    assert total_score(clips, "default").wer == 0
    assert unnormalized_wer(clips, make_normalizer()) == pytest.approx(2 / 3)


def test_a_clip_survives_json():
    (clip,) = scored(["Café noir"], ["cafe"])
    assert ScoredClip(**json.loads(json.dumps(asdict(clip)))) == clip


def test_the_interval_has_the_width_that_theory_gives_in_any_order():
    errors = np.random.default_rng(0).binomial(10, 0.2, 400).tolist()
    clips = clips_with(errors)
    assert width(clips) == pytest.approx(2 * 1.96 * np.std(errors) / 10 / 400**0.5, rel=0.1)
    assert total_score(clips, "default") == total_score(clips[::-1], "default")


def test_many_speakers_are_resampled_whole_and_a_few_are_not():
    errors = [speaker % 6 for speaker in range(12) for _ in range(25)]
    by_clip = width(clips_with(errors))
    assert width(clips_with(errors, [f"s{index // 25}" for index in range(300)])) > 3 * by_clip
    assert width(clips_with(errors, ["narrator"] * 300)) == by_clip > 0


def test_pairing_finds_a_small_steady_gain_among_very_unequal_clips():
    before = clips_with([1, 9] * 10)
    difference = paired_difference(before, clips_with([0, 8] * 10)[::-1])
    assert (difference.delta, difference.significant) == (pytest.approx(-0.1), True)
    assert paired_difference(before, clips_with([0, 8] * 10), "cer").delta == pytest.approx(-0.02)


def test_noise_and_tiny_sets_are_not_significant():
    assert not paired_difference(clips_with([1, 2] * 10), clips_with([2, 1] * 10)).significant
    assert not paired_difference(clips_with([5]), clips_with([0])).significant


def test_pairing_refuses_different_clips():
    with pytest.raises(EartuneError, match="same clips"):
        paired_difference(clips_with([1, 2]), clips_with([1]))
