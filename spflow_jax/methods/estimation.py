"""Two scans in, flow out: the one call that every method goes through."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.threads import together
from spflow_jax.io.clouds import MOST_POINTS, as_cloud
from spflow_jax.methods.registry import Method
from spflow_jax.methods.result import FlowEstimate
from spflow_jax.methods.rigid.config import DEFAULTS, RigidConfig
from spflow_jax.methods.window import Window
from spflow_jax.types import Cloud, FlowMethod, Vectors, is_rigid, valid_rows

__all__ = ["MOST_POINTS", "FlowEstimate", "estimate"]

CloudLike = Cloud | ArrayLike | str | os.PathLike[str]

logger = logging.getLogger(__name__)


def estimate(
    source: CloudLike,
    target: CloudLike,
    method: str | Method | None = None,
    checkpoint: str | Path | None = None,
    *,
    dt: float = 0.1,
    axes: str | None = None,
    ego_motion: ArrayLike | None = None,
    initial_motion: ArrayLike | None = None,
    scale: float = 1.0,
    config: RigidConfig = DEFAULTS,
) -> FlowEstimate:
    """The scene flow from `source` to the later scan `target`, with what follows from it.

    Args:
        source, target: Files, clouds, or (n, 3 or more) arrays whose first columns are x, y and z. Each is
            best in its sensor's own frame, where free space is known.
        method: A name in `METHODS`, or the import path of a function from two clouds to their flow.
            By default `rigid`, or `network` if there is a checkpoint.
        checkpoint: A training run's folder, or a weights file.
        dt: Seconds from the source to the target.
        axes: Where x, y and z point, such as "flu" or "rdf". It tells a floor from a ceiling, and turns
            clouds into a network's frame.
        ego_motion: The 4 × 4 matrix that takes static points from the source's frame to the target's,
            if it is known: `inv(target_pose) @ source_pose`. The scans refine it, or overrule it.
        initial_motion: A mere guess at that matrix. A wrong one does no harm.
        scale: Metres per unit of the input. Results and matrices are in the input's units.
        config: The settings of `rigid`, and of how any method's scans are prepared.
    """
    window = Window(method, checkpoint, axes=axes, scale=scale, config=config)
    result = _solve(
        window,
        source,
        target,
        dt,
        as_motion(ego_motion, "ego_motion"),
        as_motion(initial_motion, "initial_motion"),
    )
    if result.poor_fit:
        logger.warning("Poor fit (%.2f): the scans do not match, or cannot show the motion.", result.fit)
    return result


def _solve(
    window: Window, source: CloudLike, target: CloudLike, dt: float, *motions: RigidTransform | None
) -> FlowEstimate:
    first = usable_cloud(source, "The source", window.scale)
    second = usable_cloud(target, "The target", window.scale)
    window.frame_for(first)
    sweeps = together(lambda: window.prepare(first, 0.0), lambda: window.prepare(second, dt))
    window.sweeps += sweeps
    window.links.append(window.link(*sweeps, None, *motions))
    return window.solve(0)


def load_method(
    method: str | Method | None = None, checkpoint: str | Path | None = None, axes: str | None = None
) -> FlowMethod:
    """`estimate` with these options, as a function from two clouds and `dt` to (n, 3) finite flow.

    Bad options fail here, and not at the first pair.
    """
    found = Window(method, checkpoint, axes=axes).method

    def flow(source: Cloud, target: Cloud, dt: float = 0.1) -> Vectors:
        return np.nan_to_num(_solve(Window(found, axes=axes), source, target, dt).flow)

    return flow


def usable_cloud(given: CloudLike, name: str, scale: float) -> Cloud:
    """The checked cloud, which has at least one valid row. Messages call it `name`."""
    cloud = as_cloud(given, name, scale=scale)
    if not (valid_rows(cloud.points[:64]).any() or valid_rows(cloud.points).any()):
        place = f" {given}" if isinstance(given, str | os.PathLike) else ""
        kind = " with finite coordinates other than 0 0 0" if len(cloud.points) else ""
        raise SpflowError(f"{name}{place} has no points{kind}.")
    return cloud


def as_motion(given: Any, name: str) -> RigidTransform | None:
    """A caller's 4 × 4 matrix, if there is one, with the rounding of its rotation undone."""
    if given is None:
        return None
    matrix = np.asarray(given, np.float64)
    if not is_rigid(matrix):
        raise SpflowError(
            f"{name} is not a rigid motion. Give a 4 × 4 matrix with a rotation in its upper left, "
            "the translation in its last column and 0 0 0 1 in its last row."
        )
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return RigidTransform.of(left @ right, matrix[:3, 3])
