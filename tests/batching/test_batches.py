from collections import Counter

import numpy as np
import pytest
import torch

from eartune.batching.augmentation import SpecAugment, change_speed
from eartune.batching.buckets import BatchSize, LengthBuckets, evaluation_batches
from eartune.batching.mix import TrainingMix
from eartune.corpora import Utterance
from eartune.corpora.labels import is_all_capitals
from eartune.scoring.writing import sentence_case


def durations(count, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 12, count)


def plans(mix):
    return [(p.corpus, p.clips.tolist(), p.speed) for p in mix]


@pytest.mark.parametrize("size", [BatchSize(1), BatchSize(4), BatchSize(seconds=20)])
@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("count", [3, 25, 49, 200])
def test_ranks_get_as_many_batches_none_empty_and_every_clip_once(size, ranks, count):
    buckets = LengthBuckets(durations(count), 0.5, size, ranks)
    for epoch in range(2):
        shares = [buckets.shuffled(np.random.default_rng(epoch), rank) for rank in range(ranks)]
        assert {len(share) for share in shares} == {len(buckets)}
        assert all(len(batch) for share in shares for batch in share)
        assert sorted(i for share in shares for batch in share for i in batch) == list(range(count))


def test_a_step_has_similar_lengths_on_every_rank():
    seconds = durations(2_000)
    buckets = LengthBuckets(seconds, 0.5, BatchSize(8), ranks=2)
    shares = [buckets.shuffled(np.random.default_rng(0), rank) for rank in range(2)]
    assert max(np.ptp(seconds[np.concatenate(step)]) for step in zip(*shares, strict=True)) < 1


def test_batches_by_seconds_stay_within_their_budget_and_fill_it():
    seconds = durations(500)
    batches = LengthBuckets(seconds, 0.5, BatchSize(seconds=60)).shuffled(np.random.default_rng(0))
    totals = [seconds[batch].sum() for batch in batches]
    assert max(totals) <= 60
    assert np.median(totals) > 45


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_validation_is_split_without_duplicates_in_equally_many_batches(ranks):
    shares = [evaluation_batches(durations(7), BatchSize(2), r, ranks) for r in range(ranks)]
    assert len({len(share) for share in shares}) == 1
    assert sorted(i for share in shares for batch in share for i in batch) == list(range(7))


def make_mix():
    corpora = [LengthBuckets(durations(count), 0.5, BatchSize(4)) for count in (80, 28)]
    return TrainingMix(corpora, [1.0, 0.25], seed=0, speeds=[0.9, 1.0, 1.1])


def test_a_mix_follows_its_weights_and_the_second_corpus_carries_on_across_epochs():
    mix, second = make_mix(), []
    for epoch in range(7):
        mix.set_epoch(epoch)
        assert Counter(plan.corpus for plan in mix) == {0: 20, 1: 5}
        second += [i for plan in mix if plan.corpus == 1 for i in plan.clips]
    assert Counter(second) == dict.fromkeys(range(28), 5)


def test_starting_mid_epoch_gives_the_rest_of_that_epoch_and_then_whole_ones():
    whole, resumed = make_mix(), make_mix()
    first_epoch = plans(whole)
    resumed.start_at(epoch=2, batch=9)
    for epoch, skipped in [(2, 9), (3, 0)]:
        whole.set_epoch(epoch)
        resumed.set_epoch(epoch)
        assert plans(resumed) == plans(whole)[skipped:]
        assert plans(whole) != first_epoch


def test_spec_augment_grows_with_strength_and_spares_the_tail():
    torch.manual_seed(0)
    features = torch.randn(32, 80, 100)

    def masked(strength):
        return SpecAugment(strength)(features, [60] * 32) != features

    assert 0 == masked(0).sum() < masked(0.3).sum() < masked(1).sum()
    assert not masked(1)[:, :, 60:].any()


def test_a_faster_clip_is_shorter():
    assert len(change_speed(np.zeros(11_000, "f"), 1.1)) == 10_000


def test_only_a_corpus_wholly_in_capitals_is_recased():
    def corpus(*texts):
        return [Utterance("id", "audio", text, 1.0) for text in texts]

    assert is_all_capitals(corpus("YES I'M IN", "<unk> NO", "42"))
    assert not is_all_capitals(corpus("NASA", "Yes"))
    assert not is_all_capitals(corpus("അപ്പോൾ"))
    assert sentence_case("YES I'M IN", "en") == "Yes I'm in"
    assert sentence_case("BOR I OSLO", "no") == "Bor i oslo"
    assert sentence_case("İYİ KIZ", "tr") == "İyi kız"
    assert sentence_case("ILIK SU", "az") == "Ilık su"
    assert sentence_case("ΚΑΛΟΣ ΛΟΓΟΣ", "el") == "Καλος λογος"
