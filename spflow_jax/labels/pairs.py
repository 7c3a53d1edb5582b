"""Labels for one pair of clouds of any size, as NumPy arrays or inside JAX's transformations."""

import logging
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from spflow_jax import ops
from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.geometry.normals import estimate_normals
from spflow_jax.geometry.sampling import random_rows
from spflow_jax.labels.config import RECIPES, LabelConfig
from spflow_jax.labels.generator import label_pair
from spflow_jax.labels.segments import find_links_on_host
from spflow_jax.ops.dense import coordinates
from spflow_jax.types import Cloud, HostOrDevice, Vectors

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
) -> HostOrDevice:
    """Pseudo labels for one pair: better flow than the prediction, found without true flow.

    It works under `jit`, `vmap` and `grad`, with `recipe` static. No gradient passes through the labels.
    As in the paper, the first 2,048 rows of each cloud are matched: shuffle a cloud that is in scan order.

    Args:
        source, target: (n, 3) and (m, 3) points, in metres in one frame.
        flow: The (n, 3) prediction, by default zero.
        recipe: The paper's `ft3d_s` or `kitti_r`, `improved` for the rigid refiner, or a `LabelConfig`.
        source_normals, target_normals: Unit normals for each point. Missing ones are estimated.
        source_colors, target_colors: RGB in [0, 1] for each point.

    Returns:
        (n, 3) float32 flow in metres: a NumPy array, unless JAX is tracing the call.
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
    config = usable_config(config, all(cloud.colors is not None for cloud in clouds))
    return _label(*clouds, guess, config)


def plga_flow(source: Cloud, target: Cloud) -> Vectors:
    """The label generator from zero flow, with no network: (n, 3) flow for clouds in metres."""
    return label_clouds(source, target, np.zeros(source.points.shape), RECIPES["ft3d_s"])


def label_clouds(source: Cloud, target: Cloud, flow: Vectors, config: LabelConfig) -> Vectors:
    """Labels from random seeds, for clouds in any row order. Short clouds repeat rows, as in training."""
    rng = np.random.default_rng(0)
    rows, target_rows = (
        random_rows(len(cloud.points), max(len(cloud.points), config.densify.seeds), rng)
        for cloud in (source, target)
    )
    labels = np.empty(source.points.shape, np.float32)
    clouds = [source.take(rows), target.take(target_rows)]
    for side, cloud in enumerate(clouds):
        if cloud.normals is None and config.needs_normals:  # A KD-tree, since these clouds may be huge.
            seeds = cloud.points[: config.densify.seeds]
            clouds[side] = cloud._replace(normals=estimate_normals(cloud.points, queries=seeds))
    labels[rows] = _label(clouds[0], clouds[1], flow[rows], config)
    return labels


def usable_config(config: LabelConfig, has_colors: bool) -> LabelConfig:
    """`config` without its colour term, and a note of that, if there is no colour to compare."""
    if has_colors or not config.cost.color_weight:
        return config
    _log.warning("These clouds have no colour, so the matching cost drops its colour term.")
    return replace(config, cost=replace(config.cost, color_weight=0.0))


def _label(source: Cloud, target: Cloud, flow: Vectors, config: LabelConfig) -> HostOrDevice:
    traced = any(map(_is_traced, jax.tree.leaves((source, target, flow))))
    xp: Any = jnp if traced else np
    size, seeds = len(source.points), config.densify.seeds
    # Map coordinates would lose centimetres in float32.
    origin = source.points[0] if traced else source.points[0].astype(np.float64)

    def padded(rows: Vectors) -> Vectors:
        """Repeated up to a power of two, so that few programs are ever compiled."""
        count = len(rows) if traced or len(rows) <= seeds else 1 << (len(rows) - 1).bit_length()
        return xp.resize(rows, (count, 3)).astype(np.float32)

    def prepared(cloud: Cloud) -> Cloud:
        """Only seeds use normals and colours."""
        points = padded(cloud.points - origin)
        normals, colors = (None if each is None else each[:seeds].astype(np.float32) for each in cloud[1:3])
        if normals is None and config.needs_normals:
            real = np.arange(len(points)) < len(cloud.points)
            normals = ops.estimate_normals(points, queries=points[:seeds], mask=real)
        return Cloud(points, normals, colors)

    own, other = prepared(source), prepared(target).take(slice(seeds))
    links = None if traced else find_links_on_host(own.points[:size], config)
    labels = _label_pair(own, other, padded(flow), config, _with_padding(links, len(own.points))).flow
    return labels[:size] if _is_traced(labels) else np.array(labels)[:size]


def _with_padding(links: np.ndarray | None, count: int) -> np.ndarray | None:
    return None if links is None else np.pad(links, ((0, count - len(links)), (0, 0)), constant_values=-1)


def _is_traced(array: object) -> bool:
    return isinstance(array, jax.core.Tracer)


def _checked_cloud(
    side: str, points: ArrayLike, normals: ArrayLike | None, colors: ArrayLike | None
) -> Cloud:
    xyz = _checked(side, points)
    cloud = Cloud(
        xyz,
        None if normals is None else _checked(f"{side}_normals", normals, len(xyz)),
        None if colors is None else _checked(f"{side}_colors", colors, len(xyz)),
    )
    if isinstance(cloud.colors, np.ndarray) and not (cloud.colors.min() >= 0 and cloud.colors.max() <= 1):
        raise SpflowError(f"{side}_colors must lie in [0, 1]. Divide 8-bit colours by 255.")
    return cloud


def _checked(name: str, values: ArrayLike, rows: int | None = None) -> HostOrDevice:
    """Only the shape of a traced array is known."""
    array = coordinates(values) if _is_traced(values) else np.asarray(values, np.float64)
    if array.ndim != 2 or array.shape != (rows or max(len(array), 1), 3):
        raise SpflowError(f"{name} has shape {array.shape}. It must be ({rows or 'n'}, 3) and not empty.")
    if isinstance(array, np.ndarray) and not np.isfinite(array).all():
        raise SpflowError(f"{name} has values that are not finite. Remove those rows.")
    return array
