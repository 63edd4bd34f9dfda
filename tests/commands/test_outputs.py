"""No file is replaced without --overwrite, and never a run's or a corpus's."""

import shutil

import pytest

from tests.support import tiny


@pytest.fixture
def place(adapted_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("run", "other"):
        shutil.copytree(adapted_run.path, name)
    tiny.write_corpus(tmp_path / "corpus", train=2, val=0, test=2, seed=7)
    tiny.write_corpus(tmp_path / "unrelated", train=2, val=0, test=0, seed=8)
    (tmp_path / "link.html").symlink_to("other/resume.ckpt")
    return tmp_path


FILE_COMMANDS = [
    ("evaluate", "run", "corpus", "--predictions"),
    ("compare", "run", "--html"),
    ("check", "corpus", "--model", "none", "--listen", "run", "--html"),
]


@pytest.mark.parametrize("command", FILE_COMMANDS)
def test_a_file_is_replaced_only_with_overwrite(eartune, place, command):
    (place / "notes.md").write_text("mine")
    assert "--overwrite" in eartune(*command, "notes.md", exit_code=2).err
    assert (place / "notes.md").read_text() == "mine"
    eartune(*command, "notes.md", "--overwrite")
    assert (place / "notes.md").read_text() != "mine"
    for _ in range(2):  # its own kind is not the run's or the corpus's for lying in their folder
        eartune(*command, "run/report", "--overwrite")


@pytest.mark.parametrize("command", FILE_COMMANDS)
@pytest.mark.parametrize(
    "name",
    [
        *("other/resume.ckpt", "other/metrics.jsonl", "other/predictions/final.jsonl"),
        *("other/.hydra/config.yaml", "other/adapters/best/adapter_config.json", "link.html"),
        *("corpus/test.jsonl", "unrelated/train.jsonl", "unrelated/train0.wav"),
    ],
)
def test_a_file_of_a_run_or_a_corpus_is_never_replaced(eartune, place, command, name):
    before = (place / name).read_bytes()
    assert "never replaced" in eartune(*command, name, "--overwrite", exit_code=2).err
    assert (place / name).read_bytes() == before


def test_transcripts_follow_the_same_rule(eartune, place):
    command = "transcribe", "run", "corpus/test0.wav", "--output-dir"
    for folder in ("texts", "corpus"):
        (place / folder).mkdir(exist_ok=True)
        (place / folder / "test0.txt").write_text("mine")
    assert "--overwrite" in eartune(*command, "texts", exit_code=2).err
    eartune(*command, "texts", "--overwrite")
    assert (place / "texts" / "test0.txt").read_text() != "mine"
    assert "belongs to a corpus" in eartune(*command, "corpus", "--overwrite", exit_code=2).err
    assert (place / "corpus" / "test0.txt").read_text() == "mine"


def test_an_export_replaces_only_an_earlier_export_and_keeps_what_else_is_there(
    eartune, place, trained_model
):
    eartune("export", "run", "out")
    (place / "out" / "notes.md").write_text("mine")
    (place / "out" / "model.bin").write_text("of another format")
    assert "--overwrite" in eartune("export", "run", "out", exit_code=2).err
    eartune("export", "run", "out", "--overwrite")
    assert (place / "out" / "notes.md").read_text() == "mine"
    assert not (place / "out" / "model.bin").exists()

    shutil.copytree(trained_model, "model")
    for folder in ("other", "other/adapters/best", "corpus", "model", "."):
        refused = eartune("export", "run", folder, "--overwrite", exit_code=2)
        assert "never replaced" in refused.err
