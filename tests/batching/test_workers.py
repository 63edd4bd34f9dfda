import itertools
import subprocess
import sys

import numpy as np
import pytest

from eartune.batching.clip_set import ClipSet
from eartune.batching.loading import BatchPlan, PlannedBatches, batch_loader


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
