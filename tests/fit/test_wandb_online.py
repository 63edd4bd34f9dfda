"""W&B's online mode, against a stand-in on loopback. Nothing here reaches W&B itself."""

import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from eartune.runs import RunFolder
from tests.support import faults, tiny
from tests.support.runs import command, finish, sweep_into, train_into, validations, wandb_curve
from tests.support.wandb_server import WandbServer

UPLOAD = "logger.wandb.upload_adapter=true"
ADAPTER_FILE = "adapter_model.safetensors"


@pytest.fixture
def server(tmp_path, monkeypatch):
    import wandb

    server = WandbServer(tmp_path)
    wandb.teardown()  # W&B reads the environment once for each process
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    yield server
    wandb.teardown()
    server.shutdown()
    server.server_close()


def uploaded(server, run):
    return server.runs[run.read_provenance()["id"]]


def test_a_run_and_its_resume_are_one_upload(server, train, monkeypatch, capsys):
    options = [*server.overrides, UPLOAD, "callbacks=minimal", "trainer.max_epochs=3"]
    faults.signal_at(
        "eartune.training.module.SpeechModule.training_step", 6, "SIGTERM", monkeypatch
    )
    with pytest.raises(SystemExit):
        train(*options)
    run = train(*options)
    stored = uploaded(server, run)
    assert len(server.runs) == 1
    assert stored.exit_codes == [1, 0]
    assert stored.curve("val/wer") == list(validations(run).items())
    assert json.loads(stored.summary)["final/wer"] == run.read_summary().final["wer"]
    assert ADAPTER_FILE in server.artifact_files
    assert f"{server.url}/lab/eartune/runs/{run.read_provenance()['id']}" in capsys.readouterr().out


def test_each_cell_of_a_shared_sweep_is_uploaded(server, tiny_overrides, tmp_path):
    grid = ["callbacks.early_stopping.patience=1,8", "hydra/sweeper=shared", UPLOAD]
    cells = sweep_into(tmp_path / "my-sweep", *tiny_overrides, *server.overrides, *grid)
    assert server.artifact_files.count(ADAPTER_FILE) == 2
    names = {stored.settings["displayName"] for stored in server.runs.values()}
    assert names == {*cells, "my-sweep ranking"}
    for name, run in cells.items():
        stored = uploaded(server, run)
        assert (stored.settings["displayName"], stored.settings["groupName"]) == (name, "my-sweep")
        assert stored.curve("val/wer") == list(validations(run).items())


def test_a_whole_model_is_uploaded_only_when_asked_for(server, tiny_overrides, tmp_path):
    options = [*tiny.without_adapter_settings(tiny_overrides), "adapter=full", *server.overrides]
    train_into(tmp_path / "a", *options, "trainer.max_steps=1")
    assert "model.safetensors" not in server.artifact_files
    options.append("logger.wandb.upload_whole_model=true")
    train_into(tmp_path / "b", *options, "trainer.max_steps=1")
    assert "model.safetensors" in server.artifact_files


def test_without_a_key_the_run_goes_on_offline(server, train, capsys, monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    run = train(*server.overrides[:-1])
    assert "there is no key" in capsys.readouterr().err
    assert wandb_curve(run) == validations(run)


def test_a_deleted_id_goes_on_offline_and_the_next_run_is_online(server, train, capsys):
    options = [*server.overrides, "+logger.wandb.settings.init_timeout=3", "callbacks=minimal"]
    server.deleted_ids.add("gone")
    run = train(*options, "+logger.wandb.id=gone")
    assert "so it logs offline" in capsys.readouterr().err
    assert wandb_curve(run) == validations(run)
    assert uploaded(server, train(*server.overrides, name="next")).exit_codes == [0]


def test_a_team_in_the_projects_name_is_refused_in_a_line(refusal):
    message = refusal("logger=wandb", "logger.wandb.project=team/speech")
    assert message.startswith("logger.wandb.project")
    assert "logger.wandb.entity" in message
    assert "\n" not in message


@pytest.mark.slow
def test_an_outage_costs_a_run_under_90_seconds(tiny_overrides, tmp_path):
    """With the real time limits, so the runs wait side by side."""
    requeuing = (sys.executable, "-m", "tests.support.as_submitit")

    def run(name):
        (folder := tmp_path / name).mkdir()
        server, options, exit_code = WandbServer(folder), {}, 0
        arguments = [*tiny_overrides, *server.overrides, f"hydra.run.dir={folder / 'run'}"]
        if name == "down from the start":
            server.hangs_when_down = True
            server.outage.touch()
        if name == "down at the end":
            arguments.append(server.outage_at("on_train_end"))
        if name == "requeued":
            arguments += [server.outage_at("on_train_epoch_start"), faults.fault("SIGUSR2")]
            options, exit_code = {"program": requeuing}, 128 + signal.SIGUSR2
        started = time.monotonic()
        output = finish(command(*arguments, WANDB_BASE_URL=server.url, **options), exit_code)
        return time.monotonic() - started, output, RunFolder(folder / "run").read_summary().status

    names = ["up", "down from the start", "down at the end", "requeued"]
    with ThreadPoolExecutor(len(names)) as pool:
        seconds, outputs, statuses = zip(*pool.map(run, names), strict=True)
    print(dict(zip(names, map(round, seconds), strict=True)))
    assert statuses == ("completed", "completed", "completed", "interrupted")
    assert max(seconds) < seconds[0] + 90
    assert ["wandb sync" in output for output in outputs] == [False, True, True, True]
    assert "requeued with status interrupted" in outputs[3]
    assert not any("Traceback" in output for output in outputs)
