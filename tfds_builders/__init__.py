"""Data sets of point cloud pairs, built once through TFDS and read at random."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfds_builders.config import DATASETS, DatasetConfig

if TYPE_CHECKING:
    from tfds_builders.catalogue import load, splits
    from tfds_builders.dataset import Dataset

__all__ = ["DATASETS", "Dataset", "DatasetConfig", "load", "splits"]


def __getattr__(name: str) -> Any:
    """The rest resolves on first use, so that a command's `--help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("tfds_builders.catalogue"), name)
