import platform
import subprocess
import sys

import pytest

SCRIPT = """
import mmap
from pathlib import Path
import numpy as np
from spflow_jax.cli.runtime import keep_freed_memory
from spflow_jax.cli.memory import heap_trimmer

keep_freed_memory()
trim = heap_trimmer()
for megabytes in (0, 100, 400):
    np.ones(megabytes << 20, np.uint8)
    trim()
    print(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is trimmed")
def test_a_little_freed_memory_is_kept_and_much_is_handed_back():
    start, little, much = map(int, subprocess.check_output([sys.executable, "-c", SCRIPT]).split())
    assert little - start > 90 and much - start < 20
