"""Loops that numba compiles, with a cache that works in a read-only install and never goes stale."""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba

from spflow_jax.io.cache import cache_folder


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """`numba.njit` without the GIL, cached under a digest of every file whose kernels it may inline.

    numba's own cache looks at the function's file alone, and raises where it finds no folder to write to.
    """
    home = Path(inspect.getfile(function)).parent
    folder = home / "__pycache__" if os.access(home, os.W_OK) else cache_folder() / "kernels"
    chosen = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(Path(chosen or folder) / _digest(function.__module__))
    try:
        return cast(Function, numba.njit(function, cache=True, nogil=True, error_model="numpy"))
    finally:
        numba.config.CACHE_DIR = chosen


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of a kernel, which numba copies into its callers so that their loops can vectorise."""
    return cast(Function, numba.njit(function, inline="always", error_model="numpy"))


@cache
def _digest(name: str) -> str:
    module = sys.modules[name]
    imported = {value.__module__ for value in vars(module).values() if numba.extending.is_jitted(value)}
    digests = "".join(map(_digest, sorted(imported - {name})))
    # numba also freezes the constants that a module imports.
    digests += repr(
        [value for key, value in vars(module).items() if key.isupper() and isinstance(value, int | float)]
    )
    return hashlib.sha256(Path(inspect.getfile(module)).read_bytes() + digests.encode()).hexdigest()[:16]
