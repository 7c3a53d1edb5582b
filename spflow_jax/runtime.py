"""Process-wide settings that make JAX quicker. Entry points apply them before JAX is imported."""

import os

from spflow_jax.io.cache import cache_folder


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has set JAX's own variables."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
