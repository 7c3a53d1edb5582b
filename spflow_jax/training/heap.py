"""Steering glibc's allocator, which otherwise costs a step on a CPU a quarter of its time.

XLA allocates a step's gigabyte of working memory anew each time. Other C libraries are left as they are.
"""

import ctypes
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Timer

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_DELAY, _DELAY_PER_BYTE = 0.01, 3e-11  # Seconds until a step has taken its block, but touched little of it.
_GROWTH = 2**24  # Bytes that the process may grow by before the heap is trimmed.
_HOLE_SIZES = (*(2**power for power in range(24, 10, -1)), *range(1016, 16, -16))
_TOP_PAD = 2**17  # What glibc leaves free at the heap's end.
_LARGEST_HEAP = 2**36  # Blocks that glibc maps on their own lie further off, above or below.

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
if _libc:
    _libc.malloc.restype = _libc.sbrk.restype = ctypes.c_size_t


def keep_freed_memory() -> None:
    """Make all threads share one heap that never shrinks by itself, so that its pages are faulted in once.

    Call it before JAX is imported.
    """
    if _libc:
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1)):
            _libc.mallopt(option, value)


class StepMemory:
    """For a newly compiled step that allocates `size` bytes.

    Now and then the last step's block is not free yet, or has been split, and a step takes another. Both
    would stay in memory. So a step that makes the process grow hands back whatever is free, just after it
    has started. A block that was taken again is in use by then, and keeps its pages.
    """

    def __init__(self, size: int) -> None:
        self._delay, self._resident = _DELAY + _DELAY_PER_BYTE * size, 0
        self._start = _plug_holes(_libc) if _libc else 0

    @contextmanager
    def step(self) -> Iterator[None]:
        timer = Timer(self._delay, self._release_if_grown)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _release_if_grown(self) -> None:
        if _libc and _resident_bytes() > self._resident + _GROWTH:
            _libc.malloc_trim(0)
            self._resident = _resident_bytes()
            # Huge pages make a new block quick to fault in, and any block quicker to read.
            size = max(_libc.sbrk(0) - self._start, 0)
            _libc.madvise(ctypes.c_size_t(self._start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


def _plug_holes(libc: ctypes.CDLL) -> int:
    """Fill the 100,000 small holes that compiling leaves, which slow every `malloc`. Gives the heap's end."""
    libc.malloc_trim(0)
    end, borrowed = libc.sbrk(0) & -mmap.PAGESIZE, []
    for size in _HOLE_SIZES:  # Large holes are filled for a moment too, or small blocks would eat them up.
        while max(end - _LARGEST_HEAP, 0) < (address := libc.malloc(size)) < end - _TOP_PAD:
            if size > mmap.PAGESIZE:
                borrowed.append(address)
        borrowed.append(address)
    for address in borrowed:
        libc.free(ctypes.c_size_t(address))
    return int(end)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
