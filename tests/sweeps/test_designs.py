"""Seeds, folds and learning curves, from their presets to their tables."""

import json
import re
import shlex
import signal
from statistics import fmean

import jiwer
import pytest
from lightning.pytorch import Callback
from transformers import WhisperForConditionalGeneration

import eartune as package
from eartune.commands.cli import main
from eartune.report.page import render_page
from eartune.runs import RunFolder
from eartune.runs.training_clips import TrainingClips
from tests.support import tiny
from tests.support.runs import PROJECT, cells_of, outcome, sweep_into, train_into


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    """Forty clips by five speakers."""
    folder = tiny.write_corpus(tmp_path_factory.mktemp("unsplit"), train=40, val=0, test=0)
    clips = tiny.read_manifest(folder / "train.jsonl")
    for manifest in folder.glob("*.jsonl"):
        manifest.unlink()
    named = [clip | {"speaker": f"voice{number % 5}"} for number, clip in enumerate(clips)]
    tiny.write_manifest(folder / "all.jsonl", named)
    return folder


@pytest.fixture(scope="module")
def settings(tiny_overrides, trained_model, unsplit):
    own = [f"model.name={trained_model}", f"data.root={unsplit}", "optimizer.lr=1e-3"]
    return [*tiny_overrides, *own, "trainer.max_epochs=1", "trainer.limit_train_batches=2"]


@pytest.fixture(scope="module")
def folds(settings, tmp_path_factory):
    path = tmp_path_factory.mktemp("folds")
    sweep_into(path, *settings, "sweep=folds", "data.folds=3", "adapter.rank=2,4")
    return path


def final_clips(sweep, rank):
    runs = [run for name, run in sorted(cells_of(sweep).items()) if f"rank={rank}" in name]
    return [run.read_predictions("final") for run in runs]


def test_each_clip_is_tested_once_by_a_model_that_never_heard_its_speaker(folds, unsplit):
    by_fold = final_clips(folds, rank=2)
    assert sorted(clip.id for own in by_fold for clip in own) == sorted(
        path.stem for path in unsplit.glob("*.wav")
    )
    clips = package.check(unsplit, model="none").corpus.train.utterances
    for fold, tested in enumerate(by_fold):
        run = RunFolder(folds / f"fold={fold},rank=2")
        trained, speakers = TrainingClips.read(run.path), {clip.speaker for clip in tested}
        assert speakers.isdisjoint(clip.speaker for clip in clips if clip in trained)
        assert speakers.isdisjoint(clip.speaker for clip in run.read_predictions("best_validation"))


def test_a_setting_has_jiwers_rate_on_its_joined_folds_and_each_folds(folds, eartune):
    def wer(clips):
        return jiwer.wer([c.reference for c in clips], [c.hypothesis.lower() for c in clips])

    rows = json.loads(eartune("compare", folds, "--json").out)["rows"]
    assert sorted(row["label"] for row in rows) == ["rank=2", "rank=4"]
    for row in rows:
        by_fold = final_clips(folds, row["settings"]["adapter.rank"])
        assert row["final"] == pytest.approx(wer([clip for own in by_fold for clip in own]))
        assert row["folds"] == pytest.approx(list(map(wer, by_fold)))
    analysis = package.analyze(folds)
    assert (analysis.overall.scores[1].utterances, list(analysis.by["fold"])) == (40, list("012"))
    assert "fold 2" in render_page(package.compare(folds, metric="cer"), with_clips=True)


def test_folds_stand_for_no_model_and_an_incomplete_setting_has_no_figure(folds, eartune, tmp_path):
    assert "a model for each fold" in eartune("export", folds, tmp_path / "o", exit_code=2).err
    assert "fold" not in package.compare(folds).command
    some = [run.path for name, run in cells_of(folds).items() if name != "fold=1,rank=4"]
    whole, incomplete = package.compare(some).rows
    assert (whole.label, incomplete.rank, incomplete.final_rate) == ("rank=2", None, None)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.folds=6", "data.fold=0"], "Set data.folds=5"),
        (["data.folds=speakers", "data.fold=5"], "from 0 to 4"),
        (["data.folds=3"], "add sweep=folds"),
        (["data.fold=1"], "needs data.folds"),
        (["data.max_hours=0"], "must be above 0"),
    ],
)
def test_a_design_that_can_not_be_is_refused(refusal, unsplit, overrides, message):
    assert message in refusal(f"data.root={unsplit}", *overrides)


def test_a_learning_curve_trains_on_nested_parts_and_loads_its_model_once(
    settings, unsplit, tmp_path, monkeypatch, capsys
):
    loads, load = [], WhisperForConditionalGeneration.from_pretrained
    monkeypatch.setattr(
        WhisperForConditionalGeneration,
        "from_pretrained",
        lambda *given, **options: loads.append(None) or load(*given, **options),
    )
    cells = sweep_into(tmp_path / "curve", *settings, "sweep=learning_curve")
    assert (len(cells), len(loads)) == (4, 1)
    printed = capsys.readouterr().out
    assert "More labelling" in printed
    assert re.search(r"^\d\W* all ", printed, re.MULTILINE)
    clips = package.check(unsplit, model="none").corpus.train.utterances
    records = [TrainingClips.read(run.path) for run in cells.values()]
    parts = sorted(({clip for clip in clips if clip in record} for record in records), key=len)
    assert parts[0] < parts[1] < parts[2] < parts[3]
    seconds = [sum(clip.duration for clip in part) for part in parts]
    assert [each / seconds[-1] for each in seconds] == pytest.approx(
        [1 / 8, 1 / 4, 1 / 2, 1], abs=0.05
    )
    assert '"learning_curve"' in render_page(package.compare(tmp_path / "curve"))
    assert outcome(cells["max_hours=null"]) == outcome(train_into(tmp_path / "alone", *settings))


def test_the_manuals_study_goes_from_one_folder_to_a_papers_table(
    settings, unsplit, tmp_path, monkeypatch, eartune
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_recordings").symlink_to(unsplit)
    block = (PROJECT / "docs" / "study.md").read_text().split("```")[1].splitlines()[1:]
    assert len(block) <= 5
    for line in block:
        program, *arguments = shlex.split(line)
        if program == "python":
            tiny_ones = [each for each in settings if not each.startswith("data.root")]
            arguments = ["train", *tiny_ones, *arguments[1:]]
        printed = eartune(*arguments).out
    runs = [run.read_summary() for run in cells_of(tmp_path / "multirun" / "study").values()]
    headings, row, base = (line.split(" & ") for line in printed.splitlines() if " & " in line)
    cells = dict(zip(headings, row, strict=True))
    assert (cells["seeds"], base[0]) == ("3", "base")
    assert cells["test CER"].startswith(
        f"{100 * fmean(s.final['cer'] for s in runs):.1f}\\% $\\pm$"
    )
    change = 100 * fmean(s.final["cer"] - s.baseline["cer"] for s in runs)
    assert cells[r"change \\"].replace("$-$", "-").startswith(f"{change:+.1f} (")


class LateSignal(Callback):
    def teardown(self, *_, **__):
        signal.raise_signal(signal.SIGTERM)


def test_a_signal_at_the_end_of_a_cell_stops_the_sweep(settings, tmp_path):
    late = f"+callbacks.late._target_={__name__}.LateSignal"
    with pytest.raises(SystemExit, match="143"):
        main(["train", "sweep=seeds", *settings, late, f"hydra.sweep.dir={tmp_path}"])
    assert [run.read_summary().finished for run in cells_of(tmp_path).values()] == [True]


def test_equal_weights_are_stored_once_and_a_cell_that_goes_on_changes_no_other(
    tiny_overrides, tmp_path
):
    grid = [*tiny_overrides, "hydra/sweeper=shared", "callbacks.early_stopping.patience=5,6"]
    one, other = sweep_into(tmp_path, *grid).values()
    files = [run.adapters_path / "last" / "adapter_model.safetensors" for run in (one, other)]
    assert files[0].samefile(files[1])

    def weights(run):
        return {file: file.read_bytes() for file in run.adapters_path.glob("*/*.safetensors")}

    before = weights(one), weights(other)
    train_into(one.path, *one.read_overrides(), "trainer.max_epochs=3")
    assert (weights(one) == before[0], weights(other) == before[1]) == (False, True)
