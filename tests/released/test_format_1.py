"""What commit 8d7d09a stored opens whole, though its corpus is read and scored otherwise today."""

import json
import shlex
from pathlib import Path

import pytest

from eartune.adapters.origin import Origin
from eartune.commands.cli import main
from eartune.runs import RunFolder
from tests.support import released, tiny
from tests.support.released import LATER_FOLDER, LATER_RUNS
from tests.support.runs import train_into


@pytest.fixture(autouse=True)
def _inputs(released_inputs, trained_model):
    Path("tone-whisper").symlink_to(trained_model)
    released.write_awkward_corpus(Path("awkward"))


def copy_of(name):
    return released.copy_of(name, LATER_FOLDER)


def go_on(name, *more):
    return main(["train", *released.arguments(name, LATER_RUNS), *more])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored_json(name, file):
    return json.loads((LATER_FOLDER / name / file).read_text())


@pytest.mark.parametrize("name", LATER_RUNS)
def test_it_resumes_to_its_stored_losses_and_is_compared_evaluated_and_exported(name, eartune):
    folder = copy_of(name)
    assert go_on(name) == 0
    for cell, losses in LATER_RUNS[name]["losses"].items():
        assert RunFolder(folder / cell).read_summary().status == LATER_RUNS[name]["status"][cell]
        expected = pytest.approx(losses, rel=released.LOSS_TOLERANCE)
        assert released.step_losses(folder / cell) == expected

    rows = json.loads(eartune("compare", folder, "--json", "--html", "page.html").out)["rows"]
    assert len(rows) == len(LATER_RUNS[name]["losses"])
    base = ["--base", "tiny-wav2vec2" if "ctc" in name else "tone-whisper"]
    assert json.loads(eartune("evaluate", folder, "tones", "--json", *base).out)["words"] > 0
    assert "Wrote exported" in eartune("export", folder, "exported", *base).out


def test_reading_changes_no_folder(eartune):
    run, sweep = copy_of("finished-run"), copy_of("halving-sweep")
    before = contents(run) | contents(sweep)
    eartune("compare", sweep, "--html", "page.html")
    eartune("analyze", run)
    eartune("evaluate", run, "awkward", "--base", "tone-whisper")
    eartune("export", run, "exported", "--base", "tone-whisper")
    assert contents(run) | contents(sweep) == before


def test_a_missing_setting_gets_the_value_that_the_run_had():
    later = RunFolder(LATER_FOLDER / "interrupted-run").read_config()
    assert (later["model"]["leading_space"], later["data"]["trust_splits"]) == ("always", True)
    first = RunFolder(released.FOLDER / "interrupted-ctc-run").read_config()
    assert (first["adapter"]["decoder_scale"], first["model"]["add_letters"]) == (1, False)


def test_its_texts_are_counted_again_as_they_are_read():
    run = RunFolder(copy_of("finished-run"))
    stored, summary = stored_json("finished-run", "summary.json"), run.read_summary()
    assert summary.final["cer"] != stored["final"]["cer"]  # a Thai vowel is one character now
    assert (summary.final["wer"], summary.steps) == (stored["final"]["wer"], stored["steps"])
    clips = run.read_predictions("final")
    errors, length = (sum(getattr(c, n) for c in clips) for n in ("character_errors", "characters"))
    assert summary.final["cer"] == errors / length


def test_its_adapter_may_write_what_decoding_bans_since_its_labels_are_not_known():
    assert Origin.read(LATER_FOLDER / "finished-run" / "adapters" / "best").taught.allows(220)


def test_its_leak_is_kept_out_of_its_scores_and_its_card(eartune):
    run, base = copy_of("leaking-run"), ["--base", "tone-whisper"]
    score = json.loads(eartune("evaluate", run, "awkward", "--json", *base).out)
    assert (score["utterances"], score["left_out"]) == (5, {"trained_on": 1})
    eartune("export", run, "exported", *base)
    card = Path("exported/README.md").read_text()
    assert "model-index" not in card
    assert "trained on audio that it is scored on" in card


def test_a_resumed_run_keeps_its_split_where_a_new_one_takes_another():
    run = RunFolder(copy_of("leaking-run"))
    go_on("leaking-run", "trainer.max_epochs=2")
    stored = stored_json("leaking-run", "provenance.json")["corpora"]
    assert run.read_provenance()["corpora"] == stored
    assert any("trust_splits" in warning for warning in run.read_summary().warnings)
    go_on("leaking-run", "trainer.max_epochs=3")  # and again, from a folder of format 2
    assert run.read_provenance()["corpora"] == stored

    new = train_into("new", *LATER_RUNS["leaking-run"]["command"])
    assert new.read_provenance()["corpora"]["val"] != stored["val"]


def test_where_its_clips_have_changed_it_is_refused_with_a_command_that_goes_on(capsys):
    copy_of("interrupted-run")
    clips = tiny.read_manifest(Path("awkward/train.jsonl"))
    tiny.write_manifest(Path("awkward/train.jsonl"), [c | {"text": "a b"} for c in clips])
    with pytest.raises(SystemExit, match="2"):
        go_on("interrupted-run")
    command = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert "adapter.start_from=interrupted-run/adapters/best" in command
    more = ["data.skip_unusable=true", "trainer.max_epochs=1", "hydra.run.dir=next"]
    assert main([*command[1:], *more]) == 0


def test_a_translation_of_turkish_speech_resumes(train, tmp_path):
    model = tiny.write_model(tmp_path / "turkish")
    for name in ("generation_config.json", "tokenizer.json", "tokenizer_config.json"):
        (model / name).write_text((model / name).read_text().replace("<|de|>", "<|tr|>"))
    options = [f"model.name={model}", "model.task=translate", "data.language=tr"]
    run = train(*options, "trainer.max_epochs=1")
    assert {clip.language for clip in run.read_predictions("baseline")} == {"en"}
    assert train(*options, "trainer.max_epochs=2").read_summary().steps == 8
