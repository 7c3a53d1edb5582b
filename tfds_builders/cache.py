"""Builds in the cache, which processes share and cache cleaners may damage."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from filelock import FileLock


def cached_build(folder: Path, make_builder: Callable[[Path], Any]) -> Any:
    """A read-only TFDS builder of the build in `folder`.

    Unless the folder's manifest shows a finished and whole build, `make_builder(data_dir)` builds it first.
    """
    data, manifest = folder / "data", folder / "manifest"

    def listing() -> str:
        return "".join(f"{file.name} {file.stat().st_size}\n" for file in sorted(data.glob("*/*/*")))

    def is_whole() -> bool:
        try:
            return manifest.read_text() == listing() != ""
        except FileNotFoundError:
            return False

    if not is_whole():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):  # Waits for a build that is under way.
            if not is_whole():
                manifest.unlink(missing_ok=True)
                shutil.rmtree(data, ignore_errors=True)
                make_builder(data).download_and_prepare(download_dir=folder)
                manifest.write_text(listing())
    return tfds.builder_from_directory(next(data.glob("*/*/dataset_info.json")).parent)
