"""The label generator on samples of one size, for the ablation and the figure of labels."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from spflow_jax.evaluation.scoring import protocol_samples
from spflow_jax.labels.config import RECIPES, LabelConfig
from spflow_jax.labels.generator import Labels, label_pair
from spflow_jax.types import Pair, Vectors
from tfds_builders import Dataset

_POINTS = 8192
_label_pair = jax.jit(label_pair, static_argnames="config")


def sample_size(dataset: Dataset) -> int:
    """The protocol's, or FT3D_s's where the protocol takes every point: each size is compiled anew."""
    return dataset.protocol.points or _POINTS


def paper_recipe(dataset: Dataset) -> LabelConfig:
    """KITTI_r's labels for KITTI_o and real scans, without colour where there is none; else FT3D_s's."""
    if dataset.name not in ("kitti_o", "kitti_t", "lidar_kitti"):
        return RECIPES["ft3d_s"]
    recipe = RECIPES["kitti_r"]
    return recipe if dataset.has_colors else replace(recipe, cost=replace(recipe.cost, color_weight=0))


def samples(dataset: Dataset) -> Iterator[Pair]:
    """One sample of each pair. Its rows are shuffled, so the first ones serve as seeds."""
    protocol = replace(dataset.protocol, points=sample_size(dataset))
    for index, position in enumerate(dataset.positions):
        yield next(protocol_samples(dataset[index], protocol, position))


def make_labels(pair: Pair, flow: Vectors | None, config: LabelConfig) -> Labels:
    """As NumPy arrays. Without `flow`, the source is not warped."""
    flow = np.zeros_like(pair.source.points) if flow is None else flow
    return jax.device_get(_label_pair(pair.source, pair.target, flow, config))
