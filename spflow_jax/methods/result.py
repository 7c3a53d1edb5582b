"""What an estimate reports beside the flow, worked out the same way for every method."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.rigid import Matrix, Points, RigidTransform
from spflow_jax.geometry.segments import components, diffuse, members
from spflow_jax.geometry.surfaces import Surfels, match
from spflow_jax.geometry.voxels import draw, voxel_means
from spflow_jax.methods.rigid.scans import Scan, ScanPair

MOVING_FLOW = 0.05  # Metres beyond the ego motion, as in Argoverse 2.
POOR_FIT = 0.45


class MovingObject(NamedTuple):
    """A box in the source's frame, whose axes are the columns of `rotation`, and its velocity."""

    id: int
    centre: Float[np.ndarray, "3"]
    size: Float[np.ndarray, "3"]
    rotation: Float[np.ndarray, "3 3"]
    velocity: Float[np.ndarray, "3"]


@dataclass(frozen=True)
class FlowEstimate:
    """One row for each row of the source, in its order, axes and units.

    A source row that is not finite has NaN flow, False in the masks, object -1 and confidence 0.
    """

    flow: Points
    """Where each point has gone, minus where it was. The ego motion is included."""
    ego_motion: Matrix
    """Takes a static point from the source's frame to the target's."""
    residual_flow: Points
    """The flow that is left after the ego motion."""
    moving: Bool[np.ndarray, "n"]
    ground: Bool[np.ndarray, "n"]
    object_id: Int[np.ndarray, "n"]
    """0 for the static scene; moving objects count from 1, largest first."""
    confidence: Float[np.ndarray, "n"]
    """How well the point and its neighbours land on the target's surface, from 0 to 1."""
    fit: float
    """How much better than chance the scene lands, by area and without the ground, from 0 to 1."""
    dt: float = 0.1
    up: Float[np.ndarray, "3"] | None = None
    deskewed: Points | None = None
    objects: tuple[MovingObject, ...] = ()

    @property
    def velocity(self) -> Points:
        """The residual flow for each second."""
        return self.residual_flow / np.float32(self.dt)

    @property
    def poor_fit(self) -> bool:
        """The scans seem not to show the same scene, so the flow should not be trusted."""
        return self.fit < POOR_FIT


class SceneMotion(NamedTuple):
    """A method's answer in the working frame. `bodies` has the rigid body of each cell, 0 if static."""

    flow: Points
    ego: RigidTransform
    bodies: Int[np.ndarray, "cells"] | None = None


def describe(pair: ScanPair, motion: SceneMotion, valid: Bool[np.ndarray, "rows"], dt: float) -> FlowEstimate:
    """The whole result in the caller's frame. The pair's source was the `valid` rows of the caller's."""
    source, target = pair.source, pair.target
    residual = motion.flow - motion.ego.flow(source.points)
    moving = np.einsum("ij,ij->i", residual, residual) >= MOVING_FLOW**2

    landed = source.surface.surfels.copy()
    landed[:, :3] += voxel_means(motion.flow, source.cells)
    scores, graph = _scores(landed, target), pair.graph

    objects = motion.bodies
    if objects is None:
        kinds = np.where(np.bincount(source.cells, moving) > 0, 0, -1)
        objects = 1 + components(graph, kinds, np.full(len(landed), 0.8))
    confidence = (scores + 2 * diffuse(graph, np.ones(len(graph.ends)), scores)) / 3

    def in_place(values: np.ndarray, missing: float, dtype: type) -> np.ndarray:
        rows: np.ndarray = np.full((len(valid), *values.shape[1:]), missing, dtype)
        rows[slice(None) if len(values) == len(valid) else valid] = values
        return rows

    ids = _rank_by_size(objects[source.cells] * moving)
    points = pair.frame.inverse().apply(source.points / pair.zoom)
    velocity = pair.flow_outward(residual) / dt
    boxes = (
        MovingObject(int(ids[r[0]]), points[r].mean(0), np.ptp(points[r], 0), np.eye(3), velocity[r].mean(0))
        for r in members(ids - 1)
    )
    return FlowEstimate(
        dt=dt,
        up=None if source.up is None else source.up @ pair.frame.rotation,
        objects=tuple(boxes),
        flow=in_place(pair.flow_outward(motion.flow), np.nan, np.float32),
        ego_motion=pair.motion_outward(motion.ego).matrix,
        residual_flow=in_place(pair.flow_outward(residual), np.nan, np.float32),
        moving=in_place(moving, False, bool),
        ground=in_place(~source.free[source.cells], False, bool),
        object_id=in_place(ids, -1, np.int32),
        confidence=in_place(confidence[source.cells], 0, np.float32),
        fit=_fit(landed, scores, pair),
    )


def _scores(surfels: Surfels, target: Scan) -> Float[np.ndarray, "n"]:
    return 1 - match(surfels, target.surface.surfels, target.surface.tree, 0.03)[0]


def _fit(landed: Surfels, scores: Float[np.ndarray, "n"], pair: ScanPair) -> float:
    """Anything lands well in a cloud that fills its volume. Chance is the score a metre off the surface."""
    source = pair.source
    rows, counts = draw(source.areas * (source.free | ~source.free.any()), 2000)
    aside = np.pad(landed[rows, 3:6], ((0, 0), (0, 6)))
    astray = np.maximum(
        _scores(landed[rows] + aside, pair.target), _scores(landed[rows] - aside, pair.target)
    )
    chance = np.average(astray, weights=counts)
    return float(max(np.average(scores[rows], weights=counts) - chance, 0) / (1 - chance + 1e-9))


def _rank_by_size(objects: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
    """Renumbers from 1, largest first. 0 stays 0."""
    sizes = np.bincount(objects)
    sizes[0] = len(objects) + 1
    return np.argsort(np.argsort(-sizes, kind="stable"))[objects]
