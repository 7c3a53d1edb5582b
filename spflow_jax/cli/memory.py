"""Keeping a CPU run's memory bounded under glibc.

XLA takes one aligned block for each step. glibc often cannot reuse the last step's, because it needs a few
bytes more for aligning, so a heap that keeps freed memory would fill with abandoned blocks.
"""

import ctypes
import mmap
import platform
from collections.abc import Callable
from pathlib import Path

_PAGES = Path("/proc/self/statm")
_GROWTH = 2**28  # Bytes. Trimming costs the next step its page faults, so less is let pass.


def heap_trimmer() -> Callable[[], None]:
    """A function to call between steps, which hands freed memory back whenever the process has grown."""
    if platform.libc_ver()[0] != "glibc" or not _PAGES.exists():
        return lambda: None
    usual = 0

    def trim() -> None:
        nonlocal usual
        resident = int(_PAGES.read_text().split()[1]) * mmap.PAGESIZE
        usual = usual or resident
        if resident > usual + _GROWTH:
            ctypes.CDLL(None).malloc_trim(0)
            usual = 0

    return trim
