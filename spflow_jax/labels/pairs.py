"""Labels for one pair of NumPy clouds of any size."""

import logging
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import ArrayLike

from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.geometry.normals import estimate_normals
from spflow_jax.geometry.sampling import random_rows
from spflow_jax.labels.config import RECIPES, LabelConfig
from spflow_jax.labels.generator import label_pair
from spflow_jax.labels.segments import find_groups
from spflow_jax.types import Cloud, Vectors

_log = logging.getLogger(__name__)
_label_pair = jax.jit(label_pair, static_argnames="config")


def pseudo_labels(
    source: ArrayLike,
    target: ArrayLike,
    flow: ArrayLike | None = None,
    recipe: str | LabelConfig = "ft3d_s",
    *,
    source_normals: ArrayLike | None = None,
    target_normals: ArrayLike | None = None,
    source_colors: ArrayLike | None = None,
    target_colors: ArrayLike | None = None,
) -> Vectors:
    """Pseudo labels for `source`, (n, 3), given a predicted `flow` (zero by default).

    `recipe` is one of the paper's, `ft3d_s` and `kitti_r`, or `improved` for the rigid refiner.
    As in the paper, the first 2,048 rows of each cloud are matched: shuffle a cloud that is in scan order.
    Missing normals are estimated. Colours are RGB in [0, 1].
    """
    if isinstance(recipe, str) and recipe not in RECIPES:
        raise unknown_name("recipe", recipe, RECIPES)
    config = RECIPES[recipe] if isinstance(recipe, str) else recipe
    clouds = (
        _checked_cloud("source", source, source_normals, source_colors),
        _checked_cloud("target", target, target_normals, target_colors),
    )
    size = len(clouds[0].points)
    guess = np.zeros((size, 3)) if flow is None else _checked("flow", flow, size)
    return _label(*clouds, guess, usable_config(config, all(cloud.colors is not None for cloud in clouds)))


def plga_flow(source: Cloud, target: Cloud) -> Vectors:
    """The label generator from zero flow, with no network."""
    return label_clouds(source, target, np.zeros(source.points.shape), RECIPES["ft3d_s"])


def label_clouds(source: Cloud, target: Cloud, flow: Vectors, config: LabelConfig) -> Vectors:
    """Labels from random seeds, for clouds in any row order. Short clouds repeat rows, as in training."""
    rng = np.random.default_rng(0)
    rows, target_rows = (
        random_rows(len(cloud.points), max(len(cloud.points), config.densify.seeds), rng)
        for cloud in (source, target)
    )
    labels = np.empty(source.points.shape, np.float32)
    labels[rows] = _label(source.take(rows), target.take(target_rows), flow[rows], config)
    return labels


def usable_config(config: LabelConfig, has_colors: bool) -> LabelConfig:
    """`config` without its colour term, and a note of that, if there is no colour to compare."""
    if has_colors or not config.cost.color_weight:
        return config
    _log.warning("These clouds have no colour, so the matching cost drops its colour term.")
    return replace(config, cost=replace(config.cost, color_weight=0.0))


def _label(source: Cloud, target: Cloud, flow: Vectors, config: LabelConfig) -> Vectors:
    size, seeds = len(source.points), config.densify.seeds
    origin = source.points[0].astype(np.float64)  # Map coordinates would lose centimetres in float32.

    def prepared(cloud: Cloud, count: int) -> Cloud:
        """Only seeds use normals and colours. Rows past the end repeat the cloud."""
        first = cloud.take(slice(seeds))
        if first.normals is None and (config.cost.normal_weight or config.refiner == "rigid"):
            first = first._replace(normals=estimate_normals(cloud.points, queries=first.points))
        points = np.resize(cloud.points[:count] - origin, (count, 3))
        return jax.tree.map(np.float32, first._replace(points=points))

    # Sizes past the seeds are rounded up to a power of two, so that few programs are ever compiled.
    padded = size if size <= seeds else 1 << (size - 1).bit_length()
    clouds = prepared(source, padded), prepared(target, min(len(target.points), seeds))
    groups = find_groups(clouds[0].points[:size], config)
    groups = None if groups is None else np.resize(groups, (padded, 3))
    return np.array(_label_pair(*clouds, np.resize(np.float32(flow), (padded, 3)), config, groups).flow)[
        :size
    ]


def _checked_cloud(
    side: str, points: ArrayLike, normals: ArrayLike | None, colors: ArrayLike | None
) -> Cloud:
    xyz = _checked(side, points)
    cloud = Cloud(
        xyz,
        None if normals is None else _checked(f"{side}_normals", normals, len(xyz)),
        None if colors is None else _checked(f"{side}_colors", colors, len(xyz)),
    )
    if cloud.colors is not None and not (cloud.colors.min() >= 0 and cloud.colors.max() <= 1):
        raise SpflowError(f"{side}_colors must lie in [0, 1]. Divide 8-bit colours by 255.")
    return cloud


def _checked(name: str, values: ArrayLike, rows: int | None = None) -> Vectors:
    array = np.asarray(values, np.float64)
    if array.ndim != 2 or array.shape != (rows or max(len(array), 1), 3):
        raise SpflowError(f"{name} has shape {array.shape}. It must be ({rows or 'n'}, 3) and not empty.")
    if not np.isfinite(array).all():
        raise SpflowError(f"{name} has values that are not finite. Remove those rows.")
    return array
