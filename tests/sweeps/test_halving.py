import signal

import pytest

from eartune.commands.cli import main
from eartune.config.overrides import path_override
from eartune.report.ties import Validation
from eartune.scoring import make_normalizer, score_clip
from eartune.sweeps.halving import HalvingRule
from eartune.sweeps.rungs import Standing, Trend
from scripts.kill_and_resume import result_of
from tests.support import faults
from tests.support.runs import (
    NOISY,
    cells_of,
    outcome,
    outcomes,
    read_wandb,
    sweep_into,
)
from tests.support.warm import train_py

HALVING = "hydra/sweeper=halving"
RATES = "optimizer.lr=1e-6,0.005,0.02"


def validation(wrong, first=0, **more):
    """Of 40 one-word clips, so many are wrong, from the `first` on."""
    rule = make_normalizer("default")
    texts = ["b" if first <= i < first + wrong else "a" for i in range(40)]
    clips = [score_clip(f"{i:02}", None, "a", text, rule) for i, text in enumerate(texts)]
    return Standing([Validation(wrong / 40, clips)], **more)


def test_places_go_to_the_best_of_those_tied_with_the_leader():
    standings = {name: validation(10 + n, first=2 * n) for n, name in enumerate("abcdef")}
    assert HalvingRule(3).choose(standings, "wer") == {"a", "b"}


def test_a_clear_loser_gets_no_place_and_its_place_later_keeps_a_tied_setting():
    rule, tied = HalvingRule(3), {"a": validation(10), "b": validation(11, first=5)}
    losers = {str(wrong): validation(wrong) for wrong in range(30, 40)}
    assert rule.choose(tied | losers, "wer") == {"a", "b"}
    assert rule.choose(tied, "wer") == {"a", "b"}
    assert HalvingRule(3).choose(tied, "wer") == {"a"}


def test_a_slow_starter_goes_on_if_its_pace_would_catch_the_leader():
    curves = {
        "leader": {0: 1.0, 1: 0.3, 2: 0.25},
        "fast enough": {0: 1.0, 1: 0.9, 2: 0.65},
        "too slow": {0: 1.0, 1: 0.7, 2: 0.6},
        "recovering": {0: 0.2, 1: 1.0, 2: 0.7},
        "getting worse": {0: 1.0, 1: 0.55, 2: 0.9},
    }
    standings = {
        name: validation(round(40 * min(curve[1], curve[2])), trend=Trend.of([curve], 2))
        for name, curve in curves.items()
    }
    assert HalvingRule(3).choose(standings, "wer") == {"leader", "fast enough", "recovering"}


def test_a_setting_with_every_word_still_wrong_is_judged_by_its_loss():
    def after(wrong, *losses):
        return validation(wrong, loss=Trend.of([dict(enumerate(losses, 1))], 2))

    standings = {
        "leader": after(10, 3.8, 2.7),
        "learning": after(40, 4.5, 3.5),
        "stuck": after(40, 4.5, 4.4),
        "behind by its errors": after(30, 4.5, 3.5),
    }
    assert HalvingRule(3).choose(standings, "wer") == {"leader", "learning"}


@pytest.mark.parametrize(("base", "goes_on"), [(1.2, True), (0.4, False)])
def test_a_first_validation_with_every_word_wrong_stops_only_a_collapse(base, goes_on):
    unknown = validation(40, trend=Trend.of([{0: base, 1: 1.0}], 1), loss=Trend.of([{1: 5.0}], 1))
    kept = HalvingRule(3).choose({"leader": validation(10), "unknown": unknown}, "wer")
    assert ("unknown" in kept) == goes_on


def test_settings_that_have_not_parted_yet_all_go_on():
    assert len(HalvingRule(3).choose({name: validation(40) for name in "abcdef"}, "wer")) == 6


def test_a_setting_that_has_ended_can_lead_but_takes_no_place():
    standings = {
        "ended": validation(5, has_ended=True),
        "near": validation(6, first=3),
        "far": validation(30),
    }
    assert HalvingRule(3).choose(standings, "wer") == {"near"}


def test_a_setting_with_no_best_adapter_is_behind_those_with_one():
    nothing = Standing([Validation(float("inf"), [])])
    assert HalvingRule(1).choose({"a": nothing, "b": validation(30)}, "wer") == {"b"}
    assert HalvingRule(3).choose({"a": nothing, "b": nothing}, "wer") == {"a", "b"}


@pytest.fixture(scope="module")
def settings(tiny_overrides):
    schedule = ["scheduler=cosine", "callbacks=wer_early_stop", "trainer.max_epochs=5"]
    return [*tiny_overrides, *NOISY, *schedule]


@pytest.fixture(scope="module")
def plain(settings, tmp_path_factory):
    return outcomes(sweep_into(tmp_path_factory.mktemp("plain"), *settings, RATES))


def statuses(cells):
    return {name: run.read_summary().status for name, run in cells.items()}


def test_a_survivor_is_its_plain_run_and_a_pruned_cell_can_be_continued(
    settings, plain, tmp_path, capsys
):
    cells = sweep_into(tmp_path, *settings, RATES, HALVING)
    pruned = [name for name, status in statuses(cells).items() if status == "pruned"]
    (survivor,) = set(cells) - set(pruned)
    assert outcome(cells[survivor]) == plain[survivor]
    assert [cells[name].read_summary().steps for name in pruned] == [8, 8]
    assert f"winner   {cells[survivor].path}" in capsys.readouterr().out

    sweep_into(tmp_path, *settings, RATES, HALVING)
    assert "0 trainings will run" in capsys.readouterr().out
    assert statuses(cells)[pruned[0]] == "pruned"

    alone = cells[pruned[0]]
    assert main(["train", *alone.read_overrides(), path_override("hydra.run.dir", alone.path)]) == 0
    assert outcome(alone) == plain[pruned[0]]
    assert outcomes(sweep_into(tmp_path, *settings, RATES)) == plain
    assert capsys.readouterr().out.count("Resuming at step 8") == 2


def test_seeds_go_on_together_and_shared_cells_stay_shared(settings, tmp_path):
    grid = [
        *settings,
        "optimizer.lr=1e-6,0.02",
        "seed=0,1",
        "callbacks.early_stopping.patience=2,3",
    ]
    cells = sweep_into(tmp_path / "halving", *grid, HALVING)
    ends = {(name.split(",")[0], status == "pruned") for name, status in statuses(cells).items()}
    assert len(ends) == len({is_pruned for _, is_pruned in ends}) == 2
    (rate,) = (rate for rate, is_pruned in ends if not is_pruned)
    alone = outcomes(sweep_into(tmp_path / "plain", *grid, f"optimizer.{rate}"))
    assert {name: outcome(cells[f"{rate},{name}"]) for name in alone} == alone
    assert all(run.read_summary().shared for run in cells.values())


def test_a_cell_that_has_gone_on_keeps_its_place_when_the_grid_grows(settings, tmp_path):
    weak = ["-m", *settings, "optimizer.lr=1e-6,0.002", HALVING, f"hydra.sweep.dir={tmp_path}"]
    in_its_third_epoch = ("eartune.training.module.SpeechModule.training_step", 14, "SIGKILL")
    assert faults.exit_code(weak, in_its_third_epoch) == -signal.SIGKILL
    (survivor,) = (name for name, s in statuses(cells_of(tmp_path)).items() if s == "running")
    cells = sweep_into(tmp_path, *settings, "optimizer.lr=1e-6,0.002,0.02", HALVING)
    assert cells[survivor].read_summary().is_at_rest


def test_a_grown_sweep_ends_as_a_fresh_one(settings, tmp_path):
    arguments = [*settings, HALVING, "averaging=none"]
    sweep_into(tmp_path / "grown", *arguments, "optimizer.lr=1e-6,0.005")
    grown, fresh = (sweep_into(tmp_path / name, *arguments, RATES) for name in ("grown", "fresh"))
    survivors = [name for name, status in statuses(fresh).items() if status != "pruned"]
    assert [outcome(grown[name]) for name in survivors] == [outcome(fresh[n]) for n in survivors]
    for name, run in fresh.items():
        rungs = sorted(path.name for path in run.path.glob("rungs/*"))
        assert rungs == sorted(path.name for path in grown[name].path.glob("rungs/*"))[: len(rungs)]


def test_a_killed_sweep_decides_as_it_would_have(settings, tmp_path):
    arguments = [*settings, RATES, HALVING, "hydra.sweeper.reduction=2"]
    for fault in [
        ("eartune.fit.recorder.RunRecorder.set_aside", 2, "SIGKILL"),
        ("eartune.sweeps.sweep.Sweep.prune", 1, "SIGKILL"),
        ("eartune.training.module.SpeechModule.training_step", 2, "SIGKILL"),
    ]:
        code = faults.exit_code(["-m", *arguments, f"hydra.sweep.dir={tmp_path / 'killed'}"], fault)
        assert code == -signal.SIGKILL
    killed, whole = (sweep_into(tmp_path / name, *arguments) for name in ("killed", "whole"))
    assert list(map(result_of, killed.values())) == list(map(result_of, whole.values()))


def test_a_failed_cell_leaves_the_rest_to_be_halved_and_wandb_hears_of_pruning(settings, tmp_path):
    with pytest.raises(SystemExit, match="1"):
        sweep_into(tmp_path, *settings, "optimizer.lr=1e30,1e-6,0.02", HALVING, "logger=wandb")
    cells = cells_of(tmp_path)
    assert statuses(cells)["lr=1e+30"] == "failed"
    (pruned,) = (run for run in cells.values() if run.read_summary().status == "pruned")
    stored = read_wandb(pruned)
    assert (stored["summary"]["status"], stored["exit_code"]) == ("pruned", 0)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("scoring.normalizer=default,none", "in how they are scored"),
        ("hydra.sweeper.reduction=0", "reduction=0 must be"),
        ("hydra.sweeper.first_rung_epochs=0.5", "must be a whole number"),
    ],
)
def test_what_can_not_be_halved_is_refused_before_training(
    settings, tmp_path, capsys, override, message
):
    with pytest.raises(SystemExit, match="2"):
        sweep_into(tmp_path, *settings, HALVING, override)
    assert message in capsys.readouterr().err
    assert not cells_of(tmp_path)


@pytest.mark.slow
def test_two_ranks_pause_and_go_on(settings, tmp_path):
    arguments = [*settings, "trainer=ddp", "trainer.accelerator=cpu", "optimizer.lr=1e-6,0.02"]
    train_py("-m", HALVING, "hydra/launcher=local", f"hydra.sweep.dir={tmp_path}", *arguments)
    summaries = [run.read_summary() for run in cells_of(tmp_path).values()]
    assert sorted((s.status == "pruned", s.finished) for s in summaries) == [
        (False, True),
        (True, False),
    ]
