"""The package, as someone outside the checkout gets it."""

import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from eartune.runs import RunFolder
from tests.support.runs import PROJECT


def test_the_ranges_admit_the_oldest_supported_versions():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    ranges = {r.name: r.specifier for r in map(Requirement, project["dependencies"])}
    assert "2.11.0" in ranges["torch"]
    assert "5.17.0" in ranges["transformers"]


@pytest.mark.slow
def test_the_wheel_trains_on_the_demo_corpus_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip"]
    subprocess.run([*pip, "wheel", "-q", "--no-deps", "-w", tmp_path, PROJECT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    # A new environment that borrows the dependencies, but not the editable eartune.
    environment = tmp_path / "environment"
    venv.create(environment)
    python = environment / "bin" / "python"
    subprocess.run([*pip, "--python", python, "install", "-q", "--no-deps", wheel], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    where = "from eartune.commands.train import CONFIG_FOLDER; print(CONFIG_FOLDER)"
    assert str(packages) in subprocess.check_output([python, "-c", where], text=True, cwd=tmp_path)
    train = [environment / "bin" / "eartune", "train", "debug=default"]
    subprocess.run([*train, "hydra.run.dir=run"], check=True, cwd=tmp_path)
    assert RunFolder(tmp_path / "run").read_summary().final["utterances"] == 40
