import logging
import math
import random

import pytest
from lightning.pytorch.callbacks import EarlyStopping

from eartune.callbacks import EarlyStoppingOnWER
from eartune.errors import EartuneError
from tests.support.scripted import Scripted, fit


def validations_until_stop(thousandths, patience, min_delta, warmup):
    """The definition, in whole numbers."""
    best, misses = math.inf, 0
    for count, rate in enumerate(thousandths, start=1):
        if rate < best - min_delta:
            best, misses = rate, 0
        elif count > warmup:
            misses += 1
        if misses == patience:
            return count
    return len(thousandths)


@pytest.mark.parametrize("seed", range(40))
def test_it_stops_where_the_definition_says(seed):
    draw = random.Random(seed)
    rates = [math.nan if draw.random() < 0.1 else 260 - i + draw.randint(-3, 3) for i in range(14)]
    patience, min_delta, warmup = draw.randint(1, 4), draw.randint(0, 3), draw.randint(0, 3)
    warm_up = {"warmup_epochs": warmup} if seed % 2 else {"warmup_steps": 2 * warmup}
    module = Scripted([rate / 1000 for rate in rates], batches=2)
    fit(module, EarlyStoppingOnWER(patience, min_delta / 1000, **warm_up), max_epochs=len(rates))
    assert len(module.validated_steps) == validations_until_stop(rates, patience, min_delta, warmup)


def test_it_is_lightnings_early_stopping_with_the_stated_defaults():
    stopper = EarlyStoppingOnWER()
    assert isinstance(stopper, EarlyStopping)
    assert (stopper.monitor, stopper.patience, stopper.min_delta) == ("val/wer", 2, 0.001)


def test_each_decision_is_logged_and_the_sanity_check_is_not_one(caplog):
    caplog.set_level(logging.INFO, "eartune")
    fit(Scripted([0.5, 0.6]), EarlyStoppingOnWER(patience=1), max_epochs=5, num_sanity_val_steps=1)
    assert [r.message for r in caplog.records if r.name.startswith("eartune")] == [
        "val/wer improved: best 50.00%, patience 0/1",
        "val/wer did not improve: best 50.00%, patience 1/1",
    ]


@pytest.mark.parametrize("options", [{}, {"limit_val_batches": 0}])
def test_a_metric_that_never_appears_lists_those_that_do(options):
    with pytest.raises(EartuneError, match=r"'val_wer'.*exist: train/step"):
        fit(Scripted(), EarlyStoppingOnWER(monitor="val_wer"), max_epochs=1, **options)


def test_epochs_without_validation_use_no_patience():
    module = Scripted()
    fit(module, EarlyStoppingOnWER(patience=2), max_epochs=20, check_val_every_n_epoch=3)
    assert module.validated_steps == [12, 24, 36]


@pytest.mark.parametrize(("patience", "steps"), [(2, 12), (4, 20)])
def test_a_resumed_stop_trains_on_only_if_patience_was_raised(tmp_path, patience, steps):
    fit(Scripted(), EarlyStoppingOnWER(patience=2), max_epochs=9).save_checkpoint(tmp_path / "ckpt")
    stopper = EarlyStoppingOnWER(patience)
    assert fit(Scripted(), stopper, max_epochs=9, ckpt_path=tmp_path / "ckpt").global_step == steps


@pytest.mark.parametrize("options", [{"patience": 0}, {"patience": 2.5}, {"min_delta": -0.1}])
def test_impossible_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        EarlyStoppingOnWER(**options)
