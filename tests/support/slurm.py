"""The real Slurm that `.ci/with-slurm` starts."""

import os
import re
import subprocess

import pytest

NEEDS_SLURM = [
    pytest.mark.slow,
    pytest.mark.slurm,
    pytest.mark.skipif("EARTUNE_TEST_SLURM" not in os.environ, reason="run under .ci/with-slurm"),
]


def sbatch(*options):
    subprocess.run(["sbatch", "--quiet", "--output=/dev/null", *options], check=True)


def job_of(run):
    """What Slurm has on record of the job that was last submitted for a run."""
    show = ["scontrol", "show", "job", (run.path / ".slurm-job").read_text()]
    return dict(re.findall(r"(?<!\S)([\w/]+)=(\S*)", subprocess.check_output(show, text=True)))
