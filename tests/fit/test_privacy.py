"""By default, W&B and the page get nothing of the corpus or the machine."""

import os
import socket

import pytest
import wandb

import eartune as library
from eartune.runs.privacy import without_api_key_overrides, without_local_paths
from tests.support import tiny
from tests.support.runs import sweep_into

KEY = "c0ffee" * 6 + "c0ff"
PRIVATE = [b"Jane_Doe", b"patient_", b"f f f f"]


@pytest.fixture(scope="module")
def sweep(tiny_overrides, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    corpus = tiny.write_corpus(folder / "corpus")
    for manifest in corpus.glob("*.jsonl"):
        clips = enumerate(tiny.read_manifest(manifest))
        private = {"speaker": "Jane_Doe", "ward": "patient_ward", "text": "f f f f"}
        tiny.write_manifest(manifest, [c | private | {"id": f"patient_{i}"} for i, c in clips])
    options = [f"data.root={corpus}", "logger=wandb", f"+logger.wandb.settings.api_key={KEY}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_API_KEY", "")
        patch.delenv("WANDB_ERROR_REPORTING")
        patch.setenv("WANDB_TAGS", "ward-study,pilot")
        patch.setenv("WANDB_DATA_DIR", str(folder / "staging"))
        wandb.teardown()  # W&B reads the environment once for each process
        grid = ["adapter.rank=1,2", "trainer.max_epochs=1"]
        sweep_into(folder / "sweep", *tiny_overrides, *options, *grid)
        assert (os.environ["WANDB_API_KEY"], os.environ["WANDB_ERROR_REPORTING"]) == (KEY, "false")
    wandb.teardown()
    return folder / "sweep"


def test_wandb_gets_figures_and_settings_only(sweep):
    runs = list(sweep.rglob("wandb/latest-run"))
    assert len(runs) == 3  # the cells' and the ranking's
    for run in runs:
        files = [*run.glob("*.wandb"), *(p for p in (run / "files").rglob("*") if p.is_file())]
        sent = b"".join(file.read_bytes() for file in files)
        assert b"rank" in sent
        for secret in (*PRIVATE, f"{sweep.parent}/corpus".encode(), b"requirements.txt"):
            assert secret not in sent
        assert len(socket.gethostname()) < 6 or socket.gethostname().encode() not in sent


def test_an_offline_run_has_its_tags_and_needs_nothing_outside_its_folder(sweep):
    for run in sweep.rglob("wandb/latest-run"):
        (records,) = (file.read_bytes() for file in run.glob("*.wandb"))
        assert b"ward-study" in records
        assert os.fsencode(sweep.parent / "staging") not in records
        uploaded = (run / "files").rglob("*")
        assert [p for p in uploaded if not p.resolve().is_relative_to(run.resolve())] == []
    (table,) = sweep.glob("wandb/latest-run/files/media/table/ranking*")
    assert (
        f"media/table/{table.name}".encode() in next(table.parents[3].glob("*.wandb")).read_bytes()
    )


def test_an_api_key_is_in_no_file(sweep):
    files = [path for path in sweep.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_the_page_holds_clips_only_on_request(sweep, tmp_path):
    def page(**options):
        library.compare(sweep, html=tmp_path / "page.html", overwrite=True, **options)
        return (tmp_path / "page.html").read_bytes()

    plain, whole = page(), page(with_clips=True)
    for secret in (*PRIVATE, b"data:audio/mpeg", os.fsencode(sweep.parent)):
        assert (secret in plain, secret in whole) == (False, True)


def test_a_key_is_taken_out_of_a_mapping_too(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "")
    given = ["seed=1", "+logger.wandb.settings={silent:true,api_key:abc}"]
    assert without_api_key_overrides(given) == ["seed=1", "+logger.wandb.settings={silent:true}"]
    assert os.environ["WANDB_API_KEY"] == "abc"


def test_only_the_last_part_of_a_path_is_kept():
    given = {"root": "/home/ann/my clinic/corpus", "more": ["a data.root=/x/y b", "openai/whisper"]}
    assert without_local_paths(given) == {
        "root": "corpus",
        "more": ["a data.root=y b", "openai/whisper"],
    }
