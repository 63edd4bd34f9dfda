import json
import subprocess
import sys
from dataclasses import replace
from statistics import stdev

import pytest

from eartune.api.conclusion import conclude
from eartune.commands.cli import main
from eartune.report.charts import curves, rate_against_cost
from eartune.report.ranking import rank_runs
from eartune.runs import RunFolder, Summary


@pytest.fixture
def compare(tmp_path, capsys):
    def run():
        assert main(["compare", str(tmp_path / "sweep"), "--json"]) == 0
        return json.loads(capsys.readouterr().out)["rows"]

    return run


def test_rows_are_ranked_with_ties_and_the_cheapest_of_them_marked(write_run, compare):
    for patience, wrong, seconds in [(1, 30, 20), (2, 11, 40), (4, 10, 80), (8, 11, 160)]:
        write_run(str(patience), wrong, seconds=seconds, config={"stop": {"patience": patience}})
    rows = compare()
    assert [row["settings"] for row in rows] == [{"stop.patience": p} for p in (4, 2, 8, 1)]
    assert [row["tied_with_best"] for row in rows] == [True, True, True, False]
    assert [row["cheapest_of_tied"] for row in rows] == [False, True, False, False]


def test_seeds_are_averaged_even_when_rows_have_unequally_many(write_run, compare):
    write_run("a", 6, config={"lr": 1, "seed": 0})
    write_run("b", 12, config={"lr": 1, "seed": 1}, seconds=120)
    write_run("c", 10, config={"lr": 2})
    first, second = compare()
    assert (first["settings"], len(first["runs"]), first["seconds"]) == ({"lr": 1}, 2, 90)
    assert first["validation"] == pytest.approx(9 / 120)
    assert second["tied_with_best"]


def test_unfinished_and_failed_runs_are_listed_but_never_recommended(write_run, compare, tmp_path):
    write_run("done", 10, config={"lr": 1})
    running = write_run("running", 9, seconds=15, status="running", config={"lr": 2})
    with running.metrics_path.open("a") as file:
        file.write('{"step": 2')  # caught in the middle of a line
    RunFolder(tmp_path / "sweep" / "failed").write_summary(Summary(status="failed", reason="No."))
    assert [(r["status"], r["rank"], r["cheapest_of_tied"]) for r in compare()] == [
        ("running", 1, False),
        ("early_stopped", 2, True),
        ("failed", None, False),
    ]
    assert main(["compare", str(tmp_path / "sweep"), "--html", str(tmp_path / "page.html")]) == 0


@pytest.mark.parametrize(
    ("difference", "named"), [({"said": "a b d"}, "clips"), ({"normalizer": "none"}, "normalisers")]
)
def test_runs_scored_differently_are_not_ranked(write_run, capsys, difference, named):
    runs = write_run("one", 5), write_run("other", 5, **difference)
    assert main(["compare", *(str(run.path) for run in runs)]) == 2
    assert f"{named}, so they can't be ranked" in capsys.readouterr().err


def test_the_terminal_shows_only_what_differs_and_shows_it_as_text(write_run, tmp_path, capsys):
    write_run("a", 5, config={"note": "[bold]x[/bold]\x1b[2J"})
    write_run("b", 6, config={"note": ":smile:"})
    main(["compare", str(tmp_path / "sweep")])
    shown = capsys.readouterr().out
    assert "[bold]x[/bold]\\x1b[2J" in shown
    assert ":smile:" in shown
    assert "same" not in shown.splitlines()[1]


@pytest.mark.parametrize(
    ("summary", "message"),
    [(None, "has a summary.json"), ("{", "is damaged"), ('{"format": 3}', "Upgrade eartune")],
)
def test_a_folder_that_is_no_readable_run_is_named(tmp_path, capsys, summary, message):
    if summary:
        (tmp_path / "summary.json").write_text(summary)
    assert main(["compare", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


def test_comparing_does_not_import_torch(write_run, tmp_path):
    arguments = ["compare", str(write_run("a", 5).path), "--html", str(tmp_path / "page.html")]
    code = f"import sys; from eartune.commands.cli import main; main({arguments});"
    subprocess.run([sys.executable, "-c", f"{code} sys.exit('torch' in sys.modules)"], check=True)
    assert (tmp_path / "page.html").stat().st_size > 0


def test_rows_that_all_tie_exactly_get_an_axis_around_their_rate(write_run, tmp_path):
    for patience in (1, 2):
        write_run(str(patience), 12, seconds=60 * patience, config={"patience": patience})
    chart = rate_against_cost(rank_runs([tmp_path / "sweep"]))
    assert chart.layout.yaxis.range == pytest.approx((0.09, 0.11))


def verdict_of(tmp_path):
    return conclude([tmp_path / "sweep"]).verdict


def test_the_clock_picks_no_winner_among_identical_cells(write_run, compare, tmp_path):
    for patience, seconds in [(2, 12), (4, 11)]:
        run = write_run(str(patience), 10, config={"patience": patience})
        run.write_summary(replace(run.read_summary(), seconds={"total": seconds}))
    assert not any(row["cheapest_of_tied"] for row in compare())
    assert verdict_of(tmp_path).sentence == (
        "The settings made no difference: all 2 reached validation WER 8.3%, at the same cost."
    )


def test_the_verdict_names_the_winner_a_cheaper_tie_and_what_made_no_difference(
    write_run, tmp_path
):
    for rate, wrong, steps in [(1, 10, 90), (2, 11, 30), (3, 35, 20)]:
        for rank in (4, 8):
            write_run(
                f"{rate}{rank}", wrong, seconds=steps + rank, config={"lr": rate, "rank": rank}
            )
    verdict = verdict_of(tmp_path)
    assert verdict.winner.name == "14"
    assert verdict.sentence == (
        "lr=1, rank=4 wins with validation WER 8.3%, but validation can't tell it from 3 of the "
        "other 5; the cheapest of those is lr=2, rank=4, with 34 steps and 2 validations."
    )
    assert verdict.remarks == ["rank made no difference to the best validation."]


def test_a_pruned_run_can_show_that_a_setting_mattered(write_run, tmp_path):
    write_run("a", 5, config={"lr": 1, "rank": 4})
    write_run("b", 30, config={"lr": 1, "rank": 8}, status="pruned")
    for rank in (4, 8):
        write_run(f"c{rank}", 10, config={"lr": 2, "rank": rank})
    assert verdict_of(tmp_path).remarks == [
        "Pruned: 1 of the 4 runs. How those would have ended is not known."
    ]


def test_the_table_shortens_drawn_values_but_not_typed_ones(write_run, eartune, tmp_path):
    write_run("drawn", 5, config={"lr": 0.000258817021493792})
    write_run("typed", 9, config={"lr": 0.00123456})
    lines = eartune("compare", tmp_path / "sweep", "--table", "csv").out.splitlines()
    assert [line.split(",")[1] for line in lines[1:3]] == ["0.0002588", "0.00123456"]


def test_a_best_at_the_last_step_is_remarked_on(write_run, tmp_path):
    write_run("short", 5, seconds=10)
    assert "best validation was its last" in verdict_of(tmp_path).remarks[0]


@pytest.mark.parametrize(("wrong", "tied"), [((19, 21), False), ((10, 30), True)])
def test_tied_allows_for_the_spread_over_seeds(write_run, compare, wrong, tied):
    for seed in (0, 1):
        write_run(f"a{seed}", 5 + seed, config={"lr": 1, "seed": seed})
        write_run(f"b{seed}", wrong[seed], config={"lr": 2, "seed": seed})
    _, other = compare()
    assert other["tied_with_best"] == tied
    assert other["validation_spread"] == pytest.approx(stdev(wrong) / 120)
    assert other["validation_bounds"][0] < other["validation"] < other["validation_bounds"][1]


def test_runs_on_other_training_clips_are_not_seeds_of_one_setting(write_run, compare):
    for seed, clips in enumerate(["before", "mended"]):
        run = write_run(clips, 10 + seed, config={"seed": seed})
        run.write_provenance({"corpora": {"train": [clips], "test": ["same"]}})
    assert [row["settings"] for row in compare()] == [
        {"training clips": "before"},
        {"training clips": "mended"},
    ]


@pytest.mark.parametrize(
    ("format", "escaped"),
    [
        ("csv", '''"'=a_b|50%,<i>"'''),
        ("markdown", r"| =a\_b\|50%,\<i\> |"),
        ("latex", r"& =a\_b\textbar{}50\%,\textless{}i\textgreater{} &"),
    ],
)
def test_a_table_keeps_users_text_as_text(write_run, eartune, tmp_path, format, escaped):
    write_run("a", 5, config={"note": "=a_b|50%,<i>"})
    write_run("b", 6, config={"note": -0.5})
    table = eartune("compare", tmp_path / "sweep", "--table", format).out
    assert escaped in table
    assert "'-0.5" not in table
    assert any("base" in line and "33.3" in line for line in table.splitlines())


def test_an_early_outlier_does_not_flatten_the_curves(write_run, tmp_path):
    run = write_run("a", 1)
    run.metrics_path.write_text('{"step": 1, "val/wer": 9.0}\n' + run.metrics_path.read_text())
    low, high = curves(rank_runs([run.path])).layout.yaxis.range
    assert (low, high < 0.2) == (0, True)
