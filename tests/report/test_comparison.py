import json
import subprocess
import sys

import pytest

from eartune.commands.cli import main
from eartune.report.charts import rate_against_cost
from eartune.report.comparison import compare_runs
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
    assert "same" not in shown


@pytest.mark.parametrize(
    ("summary", "message"),
    [(None, "has a summary.json"), ("{", "is damaged"), ('{"format": 2}', "Upgrade eartune")],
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
    chart = rate_against_cost(compare_runs([tmp_path / "sweep"]))
    assert chart.layout.yaxis.range == pytest.approx((0.09, 0.11))
