import platform
from pathlib import Path

import pytest
import torch

from eartune.recognizers import cpu_memory

MEGABYTE = 2**20


def resident_megabytes():
    (line,) = [x for x in Path("/proc/self/status").read_text().splitlines() if "VmRSS" in x]
    return int(line.split()[1]) / 1024


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_stays_until_a_batch_is_larger_than_the_recent_ones():
    cpu_memory.keep_freed_memory()
    watch = cpu_memory.LargeBatchWatch()
    watch.expect(audio_seconds=40)
    before = resident_megabytes()
    torch.ones(200 * MEGABYTE, dtype=torch.uint8)
    watch.expect(audio_seconds=30)
    assert resident_megabytes() > before + 150
    watch.expect(audio_seconds=50)
    assert resident_megabytes() < before + 50
