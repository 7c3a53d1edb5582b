"""Distillation: the `rigid` estimator labels a data set once, for a network to learn from."""

import numpy as np

from spflow_jax.data.catalogue import load
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.dataset import Dataset, TeacherLabels
from spflow_jax.types import Cloud


def rigid_teacher(source: Cloud, target: Cloud, dt: float = 0.1) -> TeacherLabels:
    """Scans that do not fit each other, as across a gap in a log, teach nothing: their confidence is zero."""
    from spflow_jax.methods.estimation import estimate  # Only a build waits for the estimator.

    result = estimate(source, target, "rigid", dt=dt)
    return TeacherLabels(np.nan_to_num(result.flow), np.nan_to_num(result.confidence) * (not result.poor_fit))


def load_dataset(config: DatasetConfig, split: str | None = None) -> Dataset:
    """`tfds_builders.load`, with the teacher that `config.teacher` may ask for."""
    return load(config, split, rigid_teacher)
