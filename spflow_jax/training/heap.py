"""One block of working memory for every step on a CPU.

XLA allocates a step's gigabyte anew each time. glibc would map it afresh, and faulting those pages in takes
a quarter of the step. Other C libraries are left as they are.
"""

import ctypes
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# When a step has taken its block but touched little of it.
_DELAY, _DELAY_PER_BYTE = 0.01, 3e-11

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
if _libc:
    _libc.sbrk.restype = ctypes.c_size_t
    _heap_start = _libc.sbrk(0) & -mmap.PAGESIZE


def keep_freed_memory() -> None:
    """Make all threads share one heap that never shrinks by itself. Call it before JAX is imported."""
    if _libc:
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1)):
            _libc.mallopt(option, value)


@contextmanager
def one_block(size: int) -> Iterator[None]:
    """Around a step that allocates `size` bytes: hand back whatever is free once it has done so.

    Now and then the last step's block is not free yet, or has been split, and this step takes another.
    Both would stay in memory. A block that was taken again is in use by then, and keeps its pages.
    """
    timer = Timer(_DELAY + _DELAY_PER_BYTE * size, _release)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _release() -> None:
    if _libc:
        _libc.malloc_trim(0)
        # Huge pages make a new block quick to fault in, and any block quicker to read.
        size = max(_libc.sbrk(0) - _heap_start, 0)
        _libc.madvise(ctypes.c_size_t(_heap_start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
