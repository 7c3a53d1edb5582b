"""Process-wide settings that make a command quicker. Entry points apply them before JAX is imported."""

import atexit
import ctypes
import gc
import os
import platform

from spflow_jax.io.cache import cache_folder
from spflow_jax.io.parallel import usable_cores


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has set JAX's own variables."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def spare_full_collections() -> None:
    """Imports make many lasting objects. Sweeping them, as they come and at exit, takes up to a second."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)


def respect_granted_cores() -> None:
    """XLA sizes its thread pools by the cores that it sees, not by Slurm's grant or a container's quota."""
    if "NPROC" not in os.environ:
        os.environ.setdefault("PJRT_NPROC", str(usable_cores()))


def keep_freed_memory() -> None:
    """Let glibc keep one heap, so that the gigabyte that XLA takes for each CPU step is faulted in once."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((mmap_max, 0), (trim_threshold, -1), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
