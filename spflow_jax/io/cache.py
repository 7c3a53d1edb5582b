"""Where built data sets and compiled programs are kept between runs."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """`$SPFLOW_CACHE`, or the user's cache folder. Everything in it can be rebuilt."""
    return Path(os.environ.get("SPFLOW_CACHE") or user_cache_path("spflow-jax")).expanduser().resolve()
