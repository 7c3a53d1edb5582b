"""What a method is given, and what it answers. Everything here is in the working frame, in metres."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.errors import SpflowError
from spflow_jax.geometry.ego_motion import dominant_motion
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.methods.rigid.config import RigidConfig
from spflow_jax.methods.rigid.scan import Scan
from spflow_jax.methods.rigid.sight import Witness
from spflow_jax.methods.rigid.tracks import Track
from spflow_jax.types import Cloud, FlowMethod


class ScanPair(NamedTuple):
    """Two prepared scans, and what a log knows around them."""

    source: Scan
    witnesses: Sequence[Witness]  # The target, with its time step and ego motion; then other scans nearby.
    clouds: tuple[Cloud, Cloud]  # The normals and colours of the two scans' points.
    posed: bool  # The caller gave the ego motion.
    tracks: Sequence[Track]
    config: RigidConfig


class SceneMotion(NamedTuple):
    """A method's answer."""

    ego: RigidTransform
    residual: Points  # The flow of each source point beyond the ego motion.
    labels: Int[np.ndarray, "surfels"] | None = (
        None  # Each surfel's object, 0 if static, where that is known.
    )
    costs: Float[np.ndarray, "surfels"] | None = (
        None  # Of each surfel on the target, where already worked out.
    )


@dataclass(frozen=True)
class ScanMethod:
    """Marks a method that works on a `ScanPair`. Any other is a function from two clouds to their flow."""

    solve: Callable[[ScanPair], SceneMotion]


def flow_motion(method: FlowMethod, pair: ScanPair) -> SceneMotion:
    """Runs a plain method. With a given ego motion, it is left to find only what moves."""
    target, _, ego = pair.witnesses[0]
    points, (own, other) = pair.source.points, pair.clouds
    start = ego.apply(points) if pair.posed else points
    if pair.posed and own.normals is not None:
        own = own._replace(normals=own.normals @ ego.rotation.T)
    found = np.asarray(
        method(
            own._replace(points=start.astype(np.float32)),
            other._replace(points=target.points.astype(np.float32)),
        ),
        np.float64,
    )
    if found.shape != points.shape:
        raise SpflowError(f"The method must give flow of shape {points.shape}, not {found.shape}.")
    if not np.isfinite(found).all():
        raise SpflowError("The method gave flow that is not finite for these clouds. Try the method 'rigid'.")
    if pair.posed:
        return SceneMotion(ego, found)
    ego = dominant_motion(points, found)
    return SceneMotion(ego, found - ego.flow(points))
