"""Where built data sets, compiled programs and file digests are kept between runs."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """A folder that exists and can be written to. Everything in it can be rebuilt.

    It is `$SPFLOW_CACHE` or the user's cache folder. Where that is read-only, as in many containers, it is
    the user's own folder among the temporary files.
    """
    with suppress(OSError, RuntimeError):  # A user without a home folder gives the second.
        folder = Path(os.environ.get("SPFLOW_CACHE") or user_cache_path("spflow-jax")).expanduser().resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK | os.X_OK):
            return folder
    return _temporary_folder(tempfile.gettempdir())


@cache
def _temporary_folder(parent: str) -> Path:
    """Compiled code is loaded from the cache, so a folder that another user could fill is never used."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = Path(parent, f"spflow-jax-{user}")
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == user and status.st_mode & 0o777 == 0o700:
            return folder
    folder = Path(tempfile.mkdtemp(prefix="spflow-jax-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
