"""Process-wide settings that make JAX quicker. Entry points apply them before JAX is imported."""

import ctypes
import os
import platform
import sys

from spflow_jax.io.cache import cache_folder

_HUGE_PAGES = "glibc.malloc.hugetlb"


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has set JAX's own variables."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def restart_with_huge_pages() -> None:
    """Run this process's command again, with glibc set to take large blocks as transparent huge pages.

    XLA's CPU backend maps a step's gigabyte of working memory anew each time, and faulting that in as small
    pages takes a quarter of the step. glibc reads the setting only when a process starts.
    """
    tunables, words = os.environ.get("GLIBC_TUNABLES", ""), sys.argv[1:]
    # A debugger, a profiler or another program that runs ours must not start again.
    is_ours = sys.orig_argv[-len(words) :] == words and not (sys.gettrace() or sys.getprofile())
    if is_ours and _has_glibc() and _HUGE_PAGES not in tunables:
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def release_freed_memory() -> None:
    """Hand back what glibc holds on to, such as the half gigabyte that compiling a step has used."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
