"""The package, as someone outside the checkout gets it."""

import re
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from eartune import check
from eartune.runs import RunFolder
from tests.support.runs import PROJECT


def test_whatever_the_package_imports_is_declared():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = [
        r for name, rs in project["optional-dependencies"].items() if name != "dev" for r in rs
    ]
    declared = {canonicalize_name(Requirement(r).name) for r in project["dependencies"] + extras}
    source = "\n".join(file.read_text() for file in (PROJECT / "src").rglob("*.py"))
    imported = set(re.findall(r"^\s*(?:from (?=\S+ import )|import )(\w+)", source, re.MULTILINE))
    providers = packages_distributions()
    undeclared = {
        module
        for module in imported - sys.stdlib_module_names - {"eartune", "hydra_plugins"}
        if not declared & set(map(canonicalize_name, providers.get(module, [])))
    }
    assert {"torch", "soxr"} <= imported
    assert not undeclared


@pytest.mark.slow
def test_the_wheel_has_the_demo_corpus_and_trains_outside_the_checkout(tiny_overrides, tmp_path):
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
    eartune = environment / "bin" / "eartune"
    composed = subprocess.check_output(
        [eartune, "train", "--cfg", "job", "--resolve"], cwd=tmp_path
    )
    demo_corpus = yaml.safe_load(composed)["data"]["root"]
    assert Path(demo_corpus).is_relative_to(packages)
    assert len(check(demo_corpus).corpus.test.utterances) == 40
    subprocess.run(
        [eartune, "train", *tiny_overrides, "hydra.run.dir=run"], check=True, cwd=tmp_path
    )
    assert RunFolder(tmp_path / "run").read_summary().finished
