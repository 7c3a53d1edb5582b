"""Process-wide settings that make a command quicker. Entry points apply them before JAX is imported."""

import atexit
import gc
import os

from spflow_jax.io.cache import cache_folder


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has set JAX's own variables."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def spare_full_collections() -> None:
    """Imports make many lasting objects. Sweeping them, as they come and at exit, takes up to a second."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)
