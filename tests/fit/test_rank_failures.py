"""Whichever rank fails, and however, all end soon and the run folder says why."""

import socket
import time

import pytest

from eartune.runs import RunFolder
from tests.support import faults
from tests.support.runs import command, finish

TWO_NODES = ["trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=1", "trainer.num_nodes=2"]
# What happens, to which rank, and what the folder must then say.
FAILURES = [
    ("memory", 1, "Rank 1: Out of memory"),
    ("bug", 0, "KeyError: 'planted'"),
    ("SIGKILL", 0, "Rank 0 died"),
    ("SIGKILL", 1, "Rank 1 died"),
]


def start_two_nodes(arguments):
    """Two processes that Slurm's variables place on two nodes. Nothing else ties them together."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NAME": "test", "SLURM_NTASKS": "2", "SLURM_NNODES": "2"}
    job |= {"SLURM_NTASKS_PER_NODE": "1", "SLURM_LOCALID": "0", "GLOO_SOCKET_IFNAME": "lo"}
    job |= {"SLURM_STEP_NUM_TASKS": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return [faults.start(arguments, **job, SLURM_PROCID=n, SLURM_NODEID=n) for n in "01"]


def exit_codes(nodes):
    for node in nodes:
        node.join(timeout=120)
        node.kill()
    return [node.exitcode for node in nodes]


def assert_failed_with(run, cause):
    summary = run.read_summary()
    assert summary.status == "failed"
    assert cause in summary.reason
    assert cause in (run.path / "train.log").read_text()


@pytest.mark.slow
def test_a_failure_on_either_of_two_nodes_ends_both_within_a_minute(tiny_overrides, tmp_path):
    """The jobs wait side by side."""
    runs = [RunFolder(tmp_path / f"{what}-{rank}") for what, rank, _ in FAILURES]
    jobs = [
        start_two_nodes(
            [*tiny_overrides, *TWO_NODES, faults.fault(what, rank), f"hydra.run.dir={run.path}"]
        )
        for (what, rank, _), run in zip(FAILURES, runs, strict=True)
    ]
    for (*_, cause), run, nodes in zip(FAILURES, runs, jobs, strict=True):
        assert all(exit_codes(nodes))
        seconds = time.time() - (run.path / "struck").stat().st_mtime
        print(f"{cause}: {seconds:.0f} s")
        assert seconds < 60
        assert_failed_with(run, cause)


@pytest.mark.slow
def test_a_refusal_on_the_first_node_ends_the_second(tiny_overrides, tmp_path):
    """Only rank 0 takes the lock, so the other would go on to wait for it."""
    with RunFolder(tmp_path).locked():
        nodes = start_two_nodes([*tiny_overrides, *TWO_NODES, f"hydra.run.dir={tmp_path}"])
        assert exit_codes(nodes) == [2, 2]


@pytest.mark.slow
def test_a_nan_loss_ends_every_rank_and_is_printed_once(tiny_overrides, tmp_path):
    arguments = [*tiny_overrides, "trainer=ddp", "trainer.accelerator=cpu", "optimizer.lr=1e30"]
    output = finish(command(*arguments, f"hydra.run.dir={tmp_path}"), exit_code=2)
    assert output.count("not finite") == 1
    assert_failed_with(RunFolder(tmp_path), "not finite")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("what", "cause", "exit_code"),
    [("memory", "Rank 1: Out of memory", 2), ("SIGKILL", "Rank 1 (SIGKILL) died", 1)],
)
def test_a_failure_of_a_machines_second_rank_is_printed(
    tiny_overrides, tmp_path, what, cause, exit_code
):
    arguments = [*tiny_overrides, "trainer=ddp", "trainer.accelerator=cpu", faults.fault(what, 1)]
    assert finish(command(*arguments, f"hydra.run.dir={tmp_path}"), exit_code).count(cause) == 1
    assert_failed_with(RunFolder(tmp_path), cause)


def test_the_log_of_a_single_run_holds_its_failure(train, tmp_path):
    with pytest.raises(KeyError):
        train(faults.fault("bug"))
    assert_failed_with(RunFolder(tmp_path / "run"), "KeyError: 'planted'")
    assert "in on_train_batch_end" in (tmp_path / "run" / "train.log").read_text()
