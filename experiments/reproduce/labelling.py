"""The label generator on samples of one size, for the ablation and the figure of labels."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from spflow_jax.evaluation.scoring import chosen_pairs, protocol_samples
from spflow_jax.labels.config import LabelConfig
from spflow_jax.labels.generator import Labels, label_pair
from spflow_jax.labels.segments import find_groups
from spflow_jax.types import Pair, Vectors
from tfds_builders import Dataset

_POINTS = 8192
_label_pair = jax.jit(label_pair, static_argnames="config")


def sample_size(dataset: Dataset) -> int:
    """The protocol's, or FT3D_s's where the protocol takes every point: each size is compiled anew."""
    return dataset.protocol.points or _POINTS


def samples(dataset: Dataset, limit: int | None) -> Iterator[Pair]:
    """One sample of each chosen pair. Its rows are shuffled, so the first ones serve as seeds."""
    protocol = replace(dataset.protocol, points=sample_size(dataset))
    for index in chosen_pairs(dataset, limit):
        yield next(protocol_samples(dataset[index], protocol, index))


def make_labels(pair: Pair, flow: Vectors | None, config: LabelConfig) -> Labels:
    """As NumPy arrays. Without `flow`, the source is not warped."""
    flow = np.zeros_like(pair.source.points) if flow is None else flow
    return jax.device_get(
        _label_pair(pair.source, pair.target, flow, config, find_groups(pair.source.points, config))
    )
