import logging
import math
import random
from functools import partial

import pytest
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.optim.lr_scheduler import CosineAnnealingLR, ReduceLROnPlateau, StepLR

from eartune.callbacks import AdaptiveTrainScheduling, EarlyStoppingOnWER
from eartune.training.stopping import ValidationSchedule
from tests.support.scripted import Scripted, fit, make_trainer


def settings(trainer):
    plateaus = [c.scheduler.patience for c in trainer.lr_scheduler_configs if c.reduce_on_plateau]
    stoppers = [callback.patience for callback in trainer.early_stopping_callbacks]
    return trainer.check_val_every_n_epoch, *stoppers, *plateaus, trainer.log_every_n_steps


class InEffect(Callback):
    def __init__(self, then_stop=True):
        self.then_stop = then_stop

    def on_train_epoch_start(self, trainer, pl_module):
        self.settings = settings(trainer)
        trainer.should_stop |= self.then_stop


def plateau(patience):
    return partial(ReduceLROnPlateau, patience=patience, factor=0.5)


def test_the_worked_example_is_applied_logged_and_undone(caplog):
    caplog.set_level(logging.INFO, "eartune")
    seen = InEffect()
    module = Scripted(batches=32, scheduler=plateau(4))
    trainer = fit(module, AdaptiveTrainScheduling(), EarlyStoppingOnWER(5), seen, max_epochs=10)
    assert seen.settings == (2, 3, 1, 32)
    assert settings(trainer) == (1, 5, 4, 50)
    for change in ["interval 1 -> 2", "patience 5 -> 3", "patience 4 -> 1", "steps 50 -> 32"]:
        assert change in caplog.text


@pytest.mark.parametrize("seed", range(40))
def test_it_sets_what_the_definition_says(seed):
    draw = random.Random(seed)
    batches, epochs, longest = draw.randint(1, 70), draw.randint(1, 12), draw.randint(1, 8)
    decay, stop_floor, plateau_floor = -(10 ** draw.uniform(-3, -1)), *draw.choices([1, 2, 3], k=2)
    stopping, plateau_patience, own_interval = (
        draw.randint(1, 30),
        draw.randint(0, 20),
        seed % 2 + 1,
    )

    interval = max(round(math.exp(decay * batches) * min(longest, epochs)), 1)
    expected = (stopping, plateau_patience)
    if interval != own_interval:
        expected = (
            max(int(stopping / interval), stop_floor),
            max(int((plateau_patience + 1) / interval), plateau_floor) - 1,
        )
    seen = InEffect()
    fit(
        Scripted(batches=batches, scheduler=plateau(plateau_patience)),
        EarlyStoppingOnWER(stopping),
        AdaptiveTrainScheduling(longest, decay, stop_floor, plateau_floor),
        seen,
        max_epochs=epochs,
        check_val_every_n_epoch=own_interval,
    )
    assert seen.settings == (interval, *expected, min(50, batches))


def test_the_default_interval_is_4_at_10_batches_and_1_from_49():
    schedule = ValidationSchedule()
    assert [schedule.interval(batches, 10) for batches in (10, 48, 49)] == [4, 2, 1]
    assert schedule.most_batches_spaced_out(10) == 48


@pytest.mark.parametrize(
    ("module", "options", "interval"),
    [
        ({"batches": 10}, {"max_steps": 100}, 4),
        ({"batches": 10}, {"max_steps": 25}, 2),  # three epochs
        ({"batches": 10}, {"max_steps": 10, "accumulate_grad_batches": 5}, 4),
        ({"batches": 10}, {"max_time": "00:00:01:00"}, 4),
        ({"batches": 100}, {"max_epochs": 10, "limit_train_batches": 10}, 4),
        ({"batches": 100}, {"max_epochs": 10, "limit_train_batches": 0.32}, 2),
        ({"batches": 10, "sized": False}, {"max_epochs": 10}, 1),
        ({"batches": 99, "sized": False}, {"max_epochs": 10, "limit_train_batches": 10}, 4),
    ],
)
def test_every_way_of_limiting_a_run_gives_the_right_interval(module, options, interval):
    seen = InEffect()
    fit(Scripted(**module), AdaptiveTrainScheduling(), seen, **options)
    assert seen.settings[0] == interval


@pytest.mark.parametrize(
    "options",
    [
        {"val_check_interval": 5},
        {"val_check_interval": 0.5},
        {"val_check_interval": 5, "check_val_every_n_epoch": None},
    ],
)
def test_step_based_validation_is_left_alone_with_a_message(options, caplog):
    caplog.set_level(logging.INFO, "eartune")
    module = Scripted(batches=10)
    fit(module, AdaptiveTrainScheduling(), max_epochs=2, **options)
    assert module.validated_steps == [5, 10, 15, 20]
    assert "left alone" in caplog.text


def test_an_interval_of_1_says_which_sizes_the_decay_reaches(caplog):
    caplog.set_level(logging.INFO, "eartune")
    fit(Scripted(batches=60), AdaptiveTrainScheduling(), InEffect(), max_epochs=10)
    assert "only up to 48 batches per epoch, and this run has 60" in caplog.text


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"max_epochs": 10}, [40, 80, 100]),
        ({"max_steps": 57}, [40, 57]),
        ({"max_steps": 80}, [40, 80]),
    ],
)
def test_the_last_step_is_validated_once(options, steps):
    module = Scripted(batches=10)
    fit(module, AdaptiveTrainScheduling(), **options)
    assert module.validated_steps == steps


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_train_epoch_end"])
def test_the_last_step_is_validated_when_something_else_stops_the_run(hook):
    stopper = Callback()
    setattr(stopper, hook, lambda trainer, *_: setattr(trainer, "should_stop", True))
    module = Scripted(batches=10)
    trainer = fit(module, AdaptiveTrainScheduling(), stopper, max_epochs=10)
    assert module.validated_steps == [trainer.global_step]


@pytest.mark.parametrize(
    "scheduler", [partial(CosineAnnealingLR, T_max=8), partial(StepLR, step_size=2)]
)
def test_cosine_and_step_schedules_are_untouched(scheduler):
    plain, adaptive = Scripted(scheduler=scheduler), Scripted(scheduler=scheduler)
    fit(plain, max_epochs=8)
    fit(adaptive, AdaptiveTrainScheduling(), max_epochs=8)
    assert len(adaptive.validated_steps) < len(plain.validated_steps)
    assert adaptive.learning_rates == plain.learning_rates


def test_a_plateau_scheduler_steps_once_per_validation():
    module = Scripted(batches=32, scheduler=plateau(4))
    fit(module, AdaptiveTrainScheduling(), max_epochs=8)
    assert module.learning_rates[::32] == [0.01] * 6 + [0.005] * 2


def test_lightnings_own_early_stopping_neither_crashes_nor_counts_stale_values():
    module = Scripted(batches=32)
    fit(module, EarlyStopping("val/wer", patience=5), AdaptiveTrainScheduling(), max_epochs=20)
    assert module.validated_steps == [64, 128, 192, 256]


def test_changes_are_undone_after_an_exception():
    crash = Callback()
    crash.on_train_batch_end = lambda *_: 1 / 0
    trainer = make_trainer(AdaptiveTrainScheduling(), EarlyStoppingOnWER(5), crash, max_epochs=10)
    with pytest.raises(ZeroDivisionError):
        trainer.fit(Scripted(batches=32, scheduler=plateau(4)))
    assert settings(trainer) == (1, 5, 4, 50)


@pytest.mark.parametrize("stopper", [EarlyStoppingOnWER, partial(EarlyStopping, "val/wer")])
def test_a_resume_does_not_rescale_twice(tmp_path, stopper):
    checkpoint = None
    for epochs in (5, 10, 15):
        seen = InEffect(then_stop=False)
        saver = ModelCheckpoint(tmp_path / str(epochs))
        fit(
            Scripted(batches=2, scheduler=plateau(99)),
            *(stopper(patience=100), AdaptiveTrainScheduling(), seen, saver),
            max_epochs=epochs,
            enable_checkpointing=True,
            ckpt_path=checkpoint,
        )
        assert seen.settings == (5, 20, 19, 2)
        checkpoint = saver.best_model_path
