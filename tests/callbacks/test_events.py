from types import SimpleNamespace

import pytest

from eartune.callbacks import AdaptiveTrainScheduling, AnnealedValue, TrainingEvents
from eartune.callbacks.events import EVENTS
from eartune.errors import EartuneError
from tests.support.scripted import Scripted, fit


def test_the_order_of_all_events_over_two_epochs_with_accumulation():
    seen, events = [], TrainingEvents()

    def note(label):
        return lambda: seen.append(label)

    for unit in ("epochs", "steps"):  # added in the wrong order on purpose
        events.log_after(note(f"log {unit}"), **{unit: 1})
        events.anneal_after(note(f"anneal {unit}"), **{unit: 1})
        events.evaluate_after(note(f"evaluate {unit}"), **{unit: 1})
    for event in EVENTS:
        events.on(event, note(f"{event} 1"))
        events.on(event, note(f"{event} 2"))
    module = Scripted(batches=3)
    module.on_validation_end = note("validation")
    fit(module, events, max_epochs=2, accumulate_grad_batches=2, num_sanity_val_steps=0)

    def around(name, *inside):
        return [
            f"before_{name} 1",
            f"before_{name} 2",
            *inside,
            f"after_{name} 2",
            f"after_{name} 1",
        ]

    def phases(unit):
        return [f"evaluate {unit}", f"anneal {unit}", f"log {unit}"]

    micro_batch = around("micro_batch")
    full_step = around("step", *micro_batch, *micro_batch, *phases("steps"))
    trailing_step = around("step", *micro_batch, "validation", *phases("steps"))
    epoch = around("epoch", *full_step, *trailing_step, *phases("epochs"))
    assert seen == around("run", *epoch, *epoch)


@pytest.mark.parametrize(
    ("period", "options"),
    [({"steps": 4}, {}), ({"epochs": 1}, {}), ({"steps": 2}, {"val_check_interval": 2})],
)
def test_an_annealing_hook_sees_the_wer_of_a_validation_at_the_same_step(period, options):
    seen, events = [], TrainingEvents()
    events.anneal_after(lambda context: seen.append(context.metrics["val/wer"]), **period)
    fit(Scripted([0.5, 0.25, 0.125, 0.0]), events, max_epochs=2, **options)
    assert seen[:2] == [0.5, 0.25]


def test_an_evaluation_hook_runs_in_eval_mode_and_its_result_reaches_later_hooks():
    seen, events = [], TrainingEvents()
    events.anneal_after(lambda c: seen.append((c.metrics["mode"], c.module.training)), steps=3)
    events.evaluate_after(lambda context: {"mode": context.module.training}, steps=3)
    fit(Scripted(), events, max_epochs=2)
    assert seen == [(0.0, True)] * 2


@pytest.mark.parametrize("method", ["evaluate_after", "anneal_after", "log_after"])
@pytest.mark.parametrize(
    "period", [{}, {"steps": 1, "epochs": 1}, {"steps": 0}, {"epochs": -1}, {"steps": 1.5}]
)
def test_anything_but_one_positive_period_is_a_value_error(method, period):
    with pytest.raises(ValueError, match=r"steps|epochs"):
        getattr(TrainingEvents(), method)(print, **period)


def test_objects_with_run_or_anneal_are_hooks_and_other_things_are_not():
    seen, events = [], TrainingEvents()
    events.evaluate_after(SimpleNamespace(run=lambda: seen.append("run")), epochs=2)
    events.anneal_after(SimpleNamespace(anneal=lambda c: seen.append(c.epoch)), epochs=2)
    fit(Scripted(), events, max_epochs=4)
    assert seen == ["run", 2, "run", 4]
    with pytest.raises(ValueError, match="not a function"):
        events.evaluate_after("module.function", steps=1)


def test_log_after_without_a_hook_prints_averages_since_its_last_call(capsys):
    events = TrainingEvents()
    events.log_after(steps=3)
    fit(Scripted([0.5]), events, max_steps=9)
    assert capsys.readouterr().out.splitlines() == [
        "step 3, averages: train/step 2",
        "step 6, averages: train/step 5, val/wer 0.5",
        "step 9, averages: train/step 8, val/wer 0.5",
    ]


def test_removing_hooks_says_how_many_went():
    events = TrainingEvents(log=[{"steps": 1}], anneal=[{"hook": pytest.fail, "steps": 1}] * 2)
    removed = events.remove_evaluation_hooks(), events.remove_annealing_hooks()
    assert (*removed, events.remove_log_hooks(), events.remove_log_hooks()) == (0, 2, 1, 0)
    fit(Scripted(), events, max_epochs=1)


def test_an_unknown_event_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'after_batch'.*after_micro_batch"):
        TrainingEvents().on("after_batch", print)


def test_starting_a_run_from_inside_one_is_an_error():
    events = TrainingEvents({"after_step": lambda c: c.trainer.fit(c.module)})
    with pytest.raises(EartuneError, match="from inside a run"):
        fit(Scripted(), events, max_epochs=1)


@pytest.mark.parametrize(
    ("event", "steps"), [("after_micro_batch", 1), ("after_step", 1), ("after_epoch", 5)]
)
def test_a_handler_stops_training_after_a_whole_validated_step(event, steps):
    ended, events = [], TrainingEvents()
    events.on(event, lambda context: context.stop("Enough."))
    events.on("after_run")(lambda context: ended.append(context.step))
    module = Scripted(batches=10)
    fit(module, events, AdaptiveTrainScheduling(), max_epochs=9, accumulate_grad_batches=2)
    assert ended == module.validated_steps == [steps]
    assert events.stopping_reason_message == "Enough."


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (AnnealedValue(1, 0.5, floor=0.1), [1, 0.5, 0.25, 0.125, 0.1]),
        (AnnealedValue(1, 2, cap=5), [1, 2, 4, 5, 5]),
    ],
)
def test_an_annealed_value_drives_a_setting_is_logged_and_survives_a_resume(
    tmp_path, value, expected
):
    seen, checkpoint = [], None
    for epochs in (2, 5):
        events = TrainingEvents()
        fresh = AnnealedValue(value.start, value.ratio, value.floor, value.cap, "temperature")
        events.anneal_after(fresh, epochs=1)
        events.on("before_epoch", lambda context: seen.append(context.module.temperature))
        trainer = fit(Scripted(), events, max_epochs=epochs, ckpt_path=checkpoint)
        trainer.save_checkpoint(checkpoint := tmp_path / "ckpt")
    assert seen == expected
    assert trainer.callback_metrics["anneal/temperature"] == pytest.approx(expected[-1])


def test_a_mistyped_target_is_refused():
    events = TrainingEvents(anneal=[{"hook": AnnealedValue(1, 0.5, target="tempo"), "steps": 1}])
    with pytest.raises(EartuneError, match="'tempo' is no attribute of Scripted"):
        fit(Scripted(), events, max_epochs=1)
