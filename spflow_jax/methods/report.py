"""From a method's answer to the result: movers, their ids and boxes, in the caller's rows and units."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import Matrix, Points, RigidTransform
from spflow_jax.geometry.segments import Rows, components, members
from spflow_jax.geometry.threads import together
from spflow_jax.methods.frame import Frame
from spflow_jax.methods.protocol import ScanPair, SceneMotion
from spflow_jax.methods.quality import judge
from spflow_jax.methods.result import MOVING_SPEED, FlowEstimate, MovingObject
from spflow_jax.methods.rigid.scan import Scan
from spflow_jax.methods.rigid.splitting import RUNNING, split_walkers
from spflow_jax.methods.rigid.tracks import Group, Tracks, rows_by_id

_OBJECT_GAP = 0.8  # Metres, where a method names no objects.


def report(
    pair: ScanPair,
    motion: SceneMotion,
    own: Bool[np.ndarray, "surfels"],
    tracks: Tracks,
    frame: Frame,
    valid: Bool[np.ndarray, "rows"],
    scale: float,
) -> tuple[FlowEstimate, Tracks]:
    """The result for a source that was the `valid` rows of the caller's, and the tracks for the next pair."""
    source, (target, dt, _), ego = pair.source, pair.witnesses[0], motion.ego
    riders = np.flatnonzero(own[source.voxels])

    # What moves is judged in the caller's units, whatever size the scene was brought to.
    least = MOVING_SPEED * dt * frame.zoom / scale

    def in_place(values: np.ndarray, missing: float, dtype: type) -> np.ndarray:
        values = values.astype(dtype, copy=False)
        values[riders] = missing
        if len(values) == len(valid):
            return values
        rows: np.ndarray = np.full((len(valid), *values.shape[1:]), missing, dtype)
        rows[valid] = values
        return rows

    def describe() -> tuple[dict[str, Any], Tracks]:
        flow, residual, fast = _flows(source.points, motion.residual, ego.matrix, frame.zoom, least)
        fast[riders] = False
        movers, object_id = np.flatnonzero(fast), np.zeros(len(fast), np.int32)
        points, velocities = source.points[movers], motion.residual[movers] @ ego.rotation / dt
        groups = [
            group
            for rows in members(_objects(source, movers, motion))
            for group in _groups(source, rows, points, velocities)
        ]
        ids, after = tracks.identify(points, velocities, groups, dt, pair.config.memory)
        object_id[movers] = ids
        boxes = (_box(ids[r[0]], points[r], velocities[r], source.upright, frame) for r in rows_by_id(ids))
        return {
            "residual_flow": in_place(residual, np.nan, np.float32),
            "moving": in_place(object_id, False, bool),
            "object_id": in_place(object_id, -1, np.int32),
            "objects": tuple(boxes),
            "flow": in_place(flow, np.nan, np.float32),
        }, after.advanced(ego, dt)

    (fields, tracks), (confidence, fit) = together(describe, lambda: judge(source, target, motion))
    result = FlowEstimate(
        **fields,
        ego_motion=frame.motion_outward(ego).matrix,
        ground=in_place(source.ground[source.voxels], False, bool),
        confidence=in_place(confidence[source.voxels], 0, np.float32),
        fit=fit,
        dt=dt,
        up=source.up,
        deskewed=None if source.times is None else in_place(frame.outward(source.points), np.nan, np.float64),
    )
    return result, tracks


@kernel
def _flows(
    points: Points, residual: Points, ego: Matrix, zoom: float, least: float
) -> tuple[Points, Points, Bool[np.ndarray, "n"]]:
    """The whole flow and the residual one in the caller's units, and where that reaches `least` metres."""
    flow, own = np.empty((len(points), 3), np.float32), np.empty((len(points), 3), np.float32)
    fast = np.empty(len(points), np.bool_)
    for i in range(len(points)):
        for a in range(3):
            moved = ego[a, 0] * points[i, 0] + ego[a, 1] * points[i, 1] + ego[a, 2] * points[i, 2] + ego[a, 3]
            flow[i, a], own[i, a] = (moved - points[i, a] + residual[i, a]) / zoom, residual[i, a] / zoom
        fast[i] = residual[i, 0] ** 2 + residual[i, 1] ** 2 + residual[i, 2] ** 2 >= least**2
    return flow, own, fast


def _objects(source: Scan, movers: Rows, motion: SceneMotion) -> Int[np.ndarray, "movers"]:
    labels = motion.labels
    if labels is None:
        kinds = np.full(len(source.areas), -1)
        kinds[source.voxels[movers]] = 0
        labels = np.where(
            source.non_ground, 1 + components(source.graph, kinds, np.full(len(kinds), _OBJECT_GAP)), 0
        )
    return labels[source.voxels[movers]]


def _groups(source: Scan, rows: Rows, points: Points, velocities: Points) -> list[Group]:
    people = []
    if source.is_level and np.linalg.norm(velocities[rows].mean(axis=0)) < RUNNING:
        people = split_walkers(source.upright.apply(points[rows]))
    return [Group(rows[part], True) for part in people] or [Group(rows, False)]


def _box(
    number: int, points: Points, velocities: Points, upright: RigidTransform, frame: Frame
) -> MovingObject:
    velocity = velocities.mean(axis=0)
    ahead, left, _ = upright.rotation @ velocity
    heading = np.arctan2(left, ahead)
    cos, sin = np.cos(heading), np.sin(heading)
    rotation = upright.rotation.T @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    along = rotation.T @ points.T
    low, high = along.min(axis=1), along.max(axis=1)
    centre = frame.outward(rotation @ (low + high) / 2)
    return MovingObject(int(number), centre, (high - low) / frame.zoom, rotation, velocity / frame.zoom)
