"""Other metrics, recounting, chosen columns, and verdicts that claim only what is known."""

import json
from dataclasses import asdict, replace

import pytest
import sacrebleu

import eartune as package
from eartune.errors import EartuneError


def rate(value):
    return {"config": {"optimizer": {"lr": value}}}


def seed(number):
    return {"config": {"seed": number}}


def test_another_metric_reranks_and_has_its_interval_and_its_change(write_run):
    few_long = write_run("a", 10, heard="a b xxxxxxxx", **rate(1))
    write_run("b", 14, **rate(2))
    sweep = few_long.path.parent
    assert [row.label for row in package.compare(sweep).rows] == ["lr=1", "lr=2"]
    best = package.compare(sweep, metric="cer").rows[0]
    assert (best.label, best.final_rate) == ("lr=2", pytest.approx(14 / 200))
    low, high = best.bounds["final_bounds"]
    assert low < 14 / 200 < high < 0.11
    assert (best.change.delta, best.change.significant) == (pytest.approx(-26 / 200), True)


def test_chrf_is_sacrebleus_with_a_paired_test(write_run):
    run = write_run("a", 10, said="the ferry left", heard="a fairy left")
    heard = ["a fairy left"] * 10 + ["the ferry left"] * 30
    expected = sacrebleu.corpus_chrf(heard, [["the ferry left"] * 40]).score
    (row,) = package.compare(run.path, metric="chrf").rows
    low, high = row.bounds["final_bounds"]
    assert row.final_rate == pytest.approx(expected)
    assert low < expected < high
    (change,) = package.analyze(run.path, metric="chrf").overall.differences
    assert change == row.change
    assert change.significant
    assert 0 < change.interval[0] < change.delta < change.interval[1]


def test_a_normaliser_recounts_runs_that_were_counted_differently(write_run):
    run = write_run("a", 10, heard="A b c!", normalizer="none", **rate(1))
    write_run("b", 4, **rate(2))
    with pytest.raises(EartuneError, match="--normalizer"):
        package.compare(run.path.parent)
    rows = package.compare(run.path.parent, normalizer="default").rows
    assert [(row.label, row.final_rate) for row in rows] == [("lr=1", 0), ("lr=2", 4 / 120)]


def test_the_change_is_over_finished_seeds_and_allows_for_their_spread(write_run):
    runs = [write_run(f"s{n}", wrong, **seed(n)) for n, wrong in enumerate((4, 36))]
    write_run("s2", 0, status="running", **seed(2))
    (row,) = package.compare(runs[0].path.parent).rows
    assert (row.validation_rate, row.change.delta) == pytest.approx((20 / 120, -20 / 120))
    assert package.compare(runs[0].path).rows[0].change.significant
    assert not row.change.significant
    assert "2 of 3" in package.compare(runs[0].path.parent).table("markdown")


def test_a_paper_gets_its_columns_and_a_note_and_columns_can_be_chosen(write_run, eartune):
    sweep = write_run("a", 10, **rate(1)).path.parent
    write_run("b", 11, **rate(2))
    headings, *_, note = eartune("compare", sweep, "--table", "markdown").out.splitlines()
    assert headings == "| # | lr | val WER | test WER | test 95% | change |"
    assert "= tied with the winner" in note
    assert "† is significant" in note
    assert r"$-$25.0 (" in eartune("compare", sweep, "--table", "latex").out
    chosen = eartune("compare", sweep, "--table", "csv", "--columns", "settings,steps,test").out
    assert chosen == "lr,steps,test WER\n1,60,8.3%\n2,60,9.2%\nbase,,33.3%\n"
    assert "some of rank,settings," in eartune("compare", sweep, "--columns", "x", exit_code=2).err


def test_ties_are_measured_against_the_winner_and_not_an_unfinished_leader(write_run):
    sweep = write_run("ahead", 0, status="running", **rate(0)).path.parent
    write_run("a", 20, **rate(1)), write_run("b", 21, **rate(2))
    comparison = package.compare(sweep)
    assert [row.tied_with_best for row in comparison.rows] == [False, True, True]
    assert "can't tell it from any other that finished" in comparison.verdict.sentence


def test_nothing_is_claimed_of_a_pruned_cell(write_run):
    sweep = write_run("a", 5, **rate(1)).path.parent
    write_run("b", 35, status="pruned", **rate(2)), write_run("c", 6, status="pruned", **rate(3))
    comparison = package.compare(sweep)
    assert comparison.verdict.sentence == "lr=1 reached validation WER 4.2%."
    assert "Pruned: 2 of the 3 runs" in " ".join(comparison.verdict.remarks)
    assert [row.tied_with_best for row in comparison.rows] == [True, False, False]


@pytest.mark.parametrize(("wrong", "is_said"), [(39, True), (10, False)])
def test_the_base_model_is_compared_with_a_margin(write_run, wrong, is_said):
    run = write_run("a", wrong)
    summary = run.read_summary()
    run.write_summary(replace(summary, baseline_validation=summary.baseline))
    run.write_predictions("baseline_validation", map(asdict, run.read_predictions("baseline")))
    remarks = package.compare(run.path).verdict.remarks
    assert ("Validation can't tell the winner from the base model." in remarks) == is_said


def test_runs_on_other_test_audio_are_not_ranked_together(write_run):
    for name in "ab":
        (run := write_run(name, 5, **rate(name))).write_provenance({"audio": {"test": [name]}})
    with pytest.raises(EartuneError, match="different test audio"):
        package.compare(run.path.parent)


@pytest.mark.parametrize(
    ("name", "lines_kept"),
    [
        *[("summary.json", None), ("metrics.jsonl", None), ("metrics.jsonl", 0)],
        *[("predictions/final.jsonl", 0), ("predictions/final.jsonl", 20)],
        *[("predictions/best_validation.jsonl", 39), (".hydra/config.yaml", None)],
    ],
)
def test_a_missing_or_damaged_file_of_the_winner_is_named(write_run, eartune, name, lines_kept):
    winner = write_run("a", 5, **rate(1))
    winner.write_provenance({"versions": {"eartune": "0"}})
    write_run("b", 30, **rate(2))
    file = winner.path / name
    if lines_kept is None:
        file.unlink()
    else:
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:lines_kept]))
    assert str(file) in eartune("compare", winner.path.parent, exit_code=2).err


def test_analyze_shows_the_kinds_of_error_the_confusions_and_examples(write_run, eartune):
    run = write_run("a", 7, said="the ferry left", heard="the merry")
    found = json.loads(eartune("analyze", run.path, "--json").out)["confusions"]
    assert [(e["said"], e["heard"], e["counts"]) for e in found["words"]] == [
        ("ferry", "merry", [40, 7]),
        ("left", "", [40, 7]),
    ]
    assert {"kind": "substitute", "said": "f", "heard": "m", "counts": [40, 7]} in found[
        "characters"
    ]
    printed = eartune("analyze", run.path).out
    assert "the [ferry>merry] [left>]" in printed
    assert ["after", "120", "7", "7", "0"] in map(str.split, printed.splitlines())
