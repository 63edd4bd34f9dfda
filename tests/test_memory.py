import platform
import subprocess
import sys

import pytest

# In a process of its own: what a heap hands back depends on all that it has held.
PROGRAM = """
import numpy as np
from eartune import devices

def resident_megabytes():
    (line,) = [x for x in open("/proc/self/status") if "VmRSS" in x]
    return int(line.split()[1]) / 1024

def kept_megabytes(then=lambda: None):
    before = resident_megabytes()
    np.ones(200 * 2**20, np.uint8)
    then()
    return resident_megabytes() - before

with devices.reusing_memory():
    watch = devices.LargeBatchWatch()
    watch.expect(audio_seconds=40)
    print(kept_megabytes(lambda: watch.expect(audio_seconds=30)))
    print(kept_megabytes(lambda: watch.expect(audio_seconds=50)))
print(kept_megabytes())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_stays_until_a_larger_batch_comes_or_the_work_ends():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    after_smaller, after_larger, afterwards = map(float, printed.split())
    assert after_smaller > 150
    assert after_larger < -150
    assert afterwards < 50
