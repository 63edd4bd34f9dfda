import itertools
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from eartune.batching.clip_set import ClipSet
from eartune.batching.loading import BatchPlan, PlannedBatches, batch_loader
from tests.support import faults
from tests.support.runs import wait_for


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a signal's sender is not known")
def test_a_worker_outlives_slurms_sigterm_but_not_its_trainers():
    plans = itertools.repeat(BatchPlan(0, np.array([], int)))
    batches = iter(batch_loader(PlannedBatches([ClipSet("", [], {})]), plans, num_workers=1))
    next(batches)
    (worker,) = batches._workers
    subprocess.run([sys.executable, "-c", f"import os; os.kill({worker.pid}, 15)"], check=True)
    assert len(list(itertools.islice(batches, 10))) == 10
    worker.terminate()
    worker.join(timeout=10)
    assert worker.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_end_when_their_run_is_killed(tiny_overrides, tmp_path):
    waiting = "+callbacks.wait._target_=tests.support.faults.StandStill"
    run = faults.start(
        [*tiny_overrides, "data.num_workers=2", waiting, f"hydra.run.dir={tmp_path}"]
    )
    children = Path(f"/proc/{run.pid}/task/{run.pid}/children")

    def is_running(pid):
        with suppress(OSError):
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text()

    try:
        wait_for(lambda: (tmp_path / "predictions" / "baseline.jsonl").exists())
        time.sleep(3)  # for the workers to fill their pipe, on which they would block for ever
        workers = children.read_text().split()
    finally:
        run.kill()
    assert workers
    wait_for(lambda: not any(map(is_running, workers)), timeout_seconds=20)
