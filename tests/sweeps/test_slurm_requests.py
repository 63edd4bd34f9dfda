"""What a real Slurm makes of our requests, and we of its tasks. No job here starts Python."""

import subprocess
import threading

import pytest

from eartune.commands.cli import main
from eartune.config.composing import compose_training
from eartune.errors import EartuneError
from eartune.fit.trainer import build_trainer, check_devices
from eartune.runs import RunFolder
from tests.support.runs import wait_for
from tests.support.slurm import NEEDS_SLURM, job_of, sbatch

pytestmark = NEEDS_SLURM

GPU = ["trainer.accelerator=gpu"]
GRES = "hydra.launcher.gres=gpu:a100:1"
DDP = ["trainer=ddp", "trainer.accelerator=cpu"]


@pytest.fixture
def submit(tiny_overrides, tmp_path):
    """Submits a job that only takes its resources for a step, and so leaves no result."""

    def run(*overrides, exit_code=1):
        launcher = ["hydra/launcher=slurm", "hydra.launcher.setup=['srun true; exit']"]
        folder = f"hydra.sweep.dir={tmp_path}"
        with pytest.raises(SystemExit, match=str(exit_code)):
            main(["train", "-m", *tiny_overrides, *launcher, *overrides, folder])
        return RunFolder(tmp_path / "run")

    return run


@pytest.mark.parametrize(
    ("overrides", "variables", "wanted"),
    [
        (
            [GRES, "hydra.launcher.cpus_per_gpu=3"],
            {},
            {"TresPerNode": "gres:gpu:a100:1", "NumCPUs": "3", "MinMemoryNode": "24G"},
        ),
        (
            [GRES, "hydra.launcher.gpus_per_node=null"],
            {"SBATCH_NO_REQUEUE": "1"},
            {"NumCPUs": "4", "MinMemoryNode": "24G", "Requeue": "0"},
        ),
        (
            [],
            {"SBATCH_GRES": "gpu:a100:1", "SBATCH_MEM_PER_CPU": "1G"},
            {"TresPerNode": "gres:gpu:a100:1", "MinMemoryCPU": "1G", "Requeue": "1"},
        ),
    ],
)
def test_a_default_gives_way_to_another_form_of_it(
    submit, monkeypatch, overrides, variables, wanted
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    job = job_of(submit(*GPU, *overrides))
    assert {field: job.get(field) for field in wanted} == wanted
    assert job["JobState"] == "COMPLETED"


def test_a_gres_with_too_few_gpus_is_refused(submit, capsys):
    submit(*GPU, GRES, "trainer.devices=2", exit_code=2)
    assert "gpu:a100:1 gives each node 1 of the 2 GPUs" in capsys.readouterr().err


def test_a_job_that_can_never_start_says_why(submit, capsys, tmp_path):
    printed = []

    def has_said_why():
        printed.append(capsys.readouterr().out)
        return "squeue's reason is PartitionTimeLimit" in "".join(printed)

    def cancel():
        try:
            wait_for(has_said_why, timeout_seconds=30)
        finally:
            subprocess.run(["scancel", (tmp_path / "run" / ".slurm-job").read_text()], check=True)

    threading.Thread(target=cancel).start()
    job = job_of(submit("hydra.launcher.partition=short"))
    assert has_said_why()
    assert f"`scancel {job['JobId']}`, and change" in "".join(printed)


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """Those that a job of `-n 2` gives its script, and each task that srun starts."""
    folder = tmp_path_factory.mktemp("variables")
    script = "env -0 >script; srun sh -c 'env -0 >task$SLURM_PROCID'; touch done"
    sbatch("-n", "2", f"--chdir={folder}", f"--wrap={script}")
    wait_for((folder / "done").exists)
    return {
        file.name: dict(pair.split("=", 1) for pair in file.read_text().split("\0")[:-1])
        for file in folder.iterdir()
    }


@pytest.mark.parametrize(
    ("place", "overrides", "fix"),
    [
        ("script", ["trainer=cpu"], None),
        ("script", DDP, "srun --nodes=1 --ntasks=2"),
        ("task1", ["trainer=cpu"], "srun --nodes=1 --ntasks=1"),
        ("task1", DDP, None),
    ],
)
def test_a_job_of_ntasks_needs_a_process_for_each_device(
    variables, monkeypatch, tmp_path, place, overrides, fix
):
    for name, value in variables[place].items():
        if name.startswith("SLURM_"):
            monkeypatch.setenv(name, value)
    monkeypatch.setattr("lightning.pytorch.utilities.rank_zero_only.rank", 0)  # to restore it
    monkeypatch.setattr("lightning_utilities.core.rank_zero.rank_zero_only.rank", 0)
    trainer = build_trainer(compose_training(overrides, tmp_path).config, tmp_path)
    if fix:
        with pytest.raises(EartuneError, match=fix):
            check_devices(trainer)
    else:
        check_devices(trainer)
        assert trainer.global_rank == (place == "task1")
