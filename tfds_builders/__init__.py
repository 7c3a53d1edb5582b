"""The TFDS builders of spflow-jax's data sets, with the names that open one."""

from spflow_jax.data.catalogue import load, splits
from spflow_jax.data.config import DATASETS, DatasetConfig
from spflow_jax.data.dataset import Dataset

__all__ = ["DATASETS", "Dataset", "DatasetConfig", "load", "splits"]
