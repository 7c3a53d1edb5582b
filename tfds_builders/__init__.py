"""TFDS builders of point cloud pairs. Importing one, such as `tfds_builders.synthetic`, registers it."""

from spflow_jax.data.catalogue import load, splits
from spflow_jax.data.config import DATASETS, DatasetConfig
from spflow_jax.data.dataset import Dataset
from spflow_jax.data.protocol import Protocol
from tfds_builders.base import PairBuilder
from tfds_builders.records import Entry, RawPair, entry

__all__ = [
    "DATASETS",
    "Dataset",
    "DatasetConfig",
    "Entry",
    "PairBuilder",
    "Protocol",
    "RawPair",
    "entry",
    "load",
    "splits",
]
