import platform
import subprocess
import sys

import pytest

STEPS = """
import time
from pathlib import Path
import numpy as np
from spflow_jax.training.heap import StepMemory, keep_freed_memory

def resident_mb():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) // 1000

keep_freed_memory()
before, size = resident_mb(), 200_000_000
memory = StepMemory(size)
old, fence = np.ones(size, np.uint8), np.empty(50_000_000, np.uint8)
del old
kept = resident_mb() - before
with memory.step():
    new = np.empty(size + 50_000_000, np.uint8)  # It does not fit where the old one was.
    deadline = time.monotonic() + 20
    while resident_mb() - before > 50 and time.monotonic() < deadline:
        time.sleep(0.01)
print(kept, resident_mb() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is steered")
def test_a_freed_block_stays_until_a_step_takes_another():
    output = subprocess.run([sys.executable, "-c", STEPS], capture_output=True, text=True, check=True).stdout
    kept, left = map(int, output.split())
    assert kept > 180 and left <= 50
