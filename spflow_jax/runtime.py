"""Process-wide settings that make JAX quicker. Entry points apply them before JAX is imported."""

import ctypes
import os
import platform

from spflow_jax.io.cache import cache_folder

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_HOLE_BYTES = 2**28


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has set JAX's own variables."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the system.

    XLA's CPU backend allocates a step's gigabyte of working memory anew each time, and faulting those pages
    in again takes a third of the step.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def tidy_heap() -> None:
    """After compiling a step: hand back the compiler's memory, and leave a hole for small blocks.

    Without the hole they split the step's freed block, and the next step takes a second one. Neither the hole
    nor the block that fences it is touched, so they cost only addresses.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        hole, _fence = libc.malloc(_HOLE_BYTES), libc.malloc(_HOLE_BYTES)
        libc.free(ctypes.c_void_p(hole))
        libc.malloc_trim(0)
