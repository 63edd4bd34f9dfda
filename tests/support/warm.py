"""`train.py` in a process of its own, without the seconds that its imports take.

The ranks and the local jobs that it starts are spared them too. A test of how a real interpreter
starts or exits uses `runs.command`.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path

from tests.support.faults import PROCESSES
from tests.support.runs import PROJECT

SCRIPT = str(PROJECT / "train.py")


def train_py(*arguments, exit_code=0, **environment):
    """Run it to its end, check its exit code, and return what it printed."""
    with tempfile.NamedTemporaryFile() as output:
        process = Forked(arguments, os.environ | environment, output.name)
        process.wait(timeout=300)
        process.kill()
        printed = Path(output.name).read_text()
    assert process.poll() == exit_code, printed
    return printed


class Forked:
    """As much of `subprocess.Popen` as Lightning and the local launcher use."""

    def __init__(self, arguments, environment, output_path):
        self._process = PROCESSES.Process(target=_run, args=(arguments, environment, output_path))
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)


def _run(arguments, environment, output_path):
    output = os.open(output_path, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method("fork", force=True)  # loader workers, as a user's run has them
    forkserver._forkserver.ensure_running = lambda: None  # or it would start a server of its own

    class Popen(subprocess.Popen):
        def __new__(cls, command, *_, env=None, stdout=None, **__):
            if list(command[:2]) != [sys.executable, SCRIPT]:
                return super().__new__(cls)
            return Forked(command[2:], env, stdout.name if stdout else output_path)

    subprocess.Popen = Popen
    sys.argv = [SCRIPT, *arguments]
    runpy.run_path(SCRIPT, run_name="__main__")
