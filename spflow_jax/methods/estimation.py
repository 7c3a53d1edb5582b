"""Two scans in, flow out: the one call that every method goes through."""

import logging
import os
from pathlib import Path

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from spflow_jax.axes import basis
from spflow_jax.errors import SpflowError
from spflow_jax.geometry.ego_motion import dominant_motion
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.methods.registry import find_method, method_name
from spflow_jax.methods.result import FlowEstimate, SceneMotion, describe
from spflow_jax.methods.rigid.pipeline import fit_scene
from spflow_jax.methods.rigid.scans import ScanPair, prepare_pair
from spflow_jax.types import Cloud, FlowMethod, is_rigid, valid_rows

__all__ = ["MOST_POINTS", "FlowEstimate", "estimate"]

MOST_POINTS = 5_000_000

CloudLike = Cloud | ArrayLike | str | os.PathLike[str]

logger = logging.getLogger(__name__)


def estimate(
    source: CloudLike,
    target: CloudLike,
    method: str | None = None,
    checkpoint: str | Path | None = None,
    *,
    dt: float = 0.1,
    axes: str | None = None,
    ego_motion: ArrayLike | None = None,
    initial_motion: ArrayLike | None = None,
    scale: float = 1.0,
) -> FlowEstimate:
    """The scene flow from `source` to the later scan `target`, with what follows from it.

    Args:
        source, target: Files, clouds, or arrays whose first three columns are x, y and z.
        method: One of `methods.METHODS`: by default `rigid`, or `network` if there is a checkpoint.
        checkpoint: A training run's folder.
        axes: Where x, y and z point, such as "flu" or "rdf". Only `network` depends on it.
        ego_motion: The 4 × 4 matrix that takes static points from the source's frame to the target's,
            if it is known: `inv(target_pose) @ source_pose`.
        initial_motion: A guess at that matrix, such as the previous pair's. A wrong one does no harm.
        scale: Metres per unit of the input. Results and matrices are in the input's units.
    """
    name = method_name(method, checkpoint)
    if axes is not None:
        basis(axes)
    if not 0 < scale < np.inf:
        raise SpflowError(f"The scale is {scale}. Give the metres per unit, such as 0.001 for millimetres.")
    known, guess = _motion(ego_motion, "ego_motion"), _motion(initial_motion, "initial_motion")
    (source, valid), (target, _) = _load(source, "source"), _load(target, "target")

    pair = prepare_pair(source.points, target.points, scale)
    known, guess = (None if motion is None else pair.motion_inward(motion) for motion in (known, guess))
    if name == "rigid":
        motion = fit_scene(pair, known, guess)
    else:
        motion = _run(find_method(name, checkpoint, axes), source, target, pair, known)
    result = describe(pair, motion, valid, dt)
    if result.poor_fit:
        logger.warning("Poor fit (%.2f): the flow does not carry the source onto the target.", result.fit)
    return result


def load_method(
    method: str | None = None, checkpoint: str | Path | None = None, axes: str | None = None
) -> FlowMethod:
    """`estimate` with these options as a function from two clouds to their flow. Bad options fail here."""
    find_method(method_name(method, checkpoint), checkpoint, axes)
    return lambda source, target, dt=0.1: estimate(source, target, method, checkpoint, dt=dt, axes=axes).flow


def _run(
    method: FlowMethod, source: Cloud, target: Cloud, pair: ScanPair, ego: RigidTransform | None
) -> SceneMotion:
    """Runs a method on the caller's axes, but in metres near the origin, where float32 is exact enough."""
    outward = pair.frame.rotation
    start = pair.source.points
    if ego is not None:  # The method is left to find only what moves.
        start = ego.apply(start)
        if source.normals is not None:
            source = source._replace(normals=source.normals @ pair.motion_outward(ego).rotation.T)
    found = method(
        source._replace(points=(start @ outward).astype(np.float32)),
        target._replace(points=(pair.target.points @ outward).astype(np.float32)),
    )
    flow = np.asarray(found, np.float64) @ outward.T + (start - pair.source.points)
    if not np.isfinite(flow).all():
        raise SpflowError("The method gave flow that is not finite for these clouds. Try the method 'rigid'.")
    return SceneMotion(flow, ego or dominant_motion(pair.source.points, flow))


def _load(given: CloudLike, role: str) -> tuple[Cloud, Bool[np.ndarray, "n"]]:
    """The usable rows of a cloud, and which they are."""
    name = f"The {role}"
    if isinstance(given, str | os.PathLike):
        from spflow_jax.io.clouds import read_cloud  # Callers with arrays need not wait for the readers.

        name, given = f"The {role} {given}", read_cloud(Path(given))
    try:
        points = np.asarray(given.points if isinstance(given, Cloud) else given, np.float64)
    except (TypeError, ValueError) as error:
        raise SpflowError(f"{name} is not a file, a cloud or an array of numbers: {error}") from error
    if points.ndim != 2 or points.shape[1] < 3 or (points.shape[0] == 3 and points.shape[1] > 16):
        raise SpflowError(f"{name} has the shape {points.shape}. Give one row of x, y and z for each point.")
    if len(points) > MOST_POINTS:
        raise SpflowError(
            f"{name} has {len(points):,} points and the limit is {MOST_POINTS:,}. Thin it or tile it."
        )
    cloud = (given if isinstance(given, Cloud) else Cloud(points))._replace(points=points[:, :3])
    if any(field is not None and np.shape(field) != cloud.points.shape for field in cloud[1:3]):
        raise SpflowError(f"{name} needs one row of three normals or colours for each of its points.")
    valid = valid_rows(cloud.points)
    if not valid.any():
        raise SpflowError(f"{name} has no points{' with finite coordinates' if len(points) else ''}.")
    return (cloud if valid.all() else cloud.take(valid)), valid


def _motion(given: ArrayLike | None, name: str) -> RigidTransform | None:
    if given is None:
        return None
    matrix = np.asarray(given, np.float64)
    if not is_rigid(matrix):
        raise SpflowError(
            f"{name} is not a rigid motion. Give a 4 × 4 matrix with a rotation in its upper left, "
            "the translation in its last column and 0 0 0 1 in its last row."
        )
    return RigidTransform(matrix)
