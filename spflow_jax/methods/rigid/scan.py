"""Preparing a scan, once: its ground, surfels, neighbour graph and free space."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.balance import balanced
from spflow_jax.geometry.free_space import RangeImage, range_image
from spflow_jax.geometry.ground import ground_heights, level_frame
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Graph, components, link_surfels
from spflow_jax.geometry.surfels import Surface, fit_surface
from spflow_jax.geometry.threads import together
from spflow_jax.geometry.voxels import area_weights, voxel_downsample
from spflow_jax.methods.rigid.config import RigidConfig

Vector = Float[np.ndarray, "3"]

_GROUND_VOXEL = 0.4  # Metres, like every length here.
_FLATNESS = 0.35  # A scene whose height is under this share of its width has a vertical.
_VAGUE_WEIGHT = 0.05  # Scan rings fit best when the sensor stands still.
_ROOF_HEIGHT = 1.8  # Of the sensor, where a scan's origin is on the ground under its vehicle.
_CLEAR_VIEW, _USABLE_VIEW = 0.04, 0.1  # Shares of a scan that the rest hides.


class Scan(NamedTuple):
    """A cloud in metres, and a surfel for each voxel. Surfels off the ground come first."""

    points: Points
    voxels: Int[np.ndarray, "n"]  # The surfel that stands for each point.
    surface: Surface
    graph: Graph  # Among the surfels off the ground.
    areas: Float[np.ndarray, "surfels"]  # Weights under which dense and sparse parts count alike.
    ego_weights: Float[np.ndarray, "surfels"]  # How much each says of the ego motion.
    ground: Bool[np.ndarray, "surfels"]
    non_ground: Bool[np.ndarray, "surfels"]  # Those that may move: neither ground nor specks in the air.
    heights: Float[np.ndarray, "surfels"] | None  # Above the ground, if there is any.
    up: Vector | None
    is_level: bool  # The scene spreads out along the ground, so what moves stays on it.
    upright: RigidTransform  # A rotation that makes z the vertical, if there is one.
    view: RangeImage | None  # None where the sensor's place is unknown.
    outline: Float[np.ndarray, "4 sides"]  # Of the convex footprint, as planes. None without a vertical.
    times: Float[np.ndarray, "n"] | None  # Of the points, in seconds from the scan's time stamp.

    def clearance(self, points: Points, motion: RigidTransform | None = None) -> Float[np.ndarray, "n"]:
        """`RangeImage.clearance`: over 0 where this scan saw through a point, and NaN where it cannot say."""
        return np.full(len(points), np.nan) if self.view is None else self.view.clearance(points, motion)

    def saw_through(self, points: Points, motion: RigidTransform) -> Bool[np.ndarray, "n"]:
        """`RangeImage.saw_through`, and False where the sensor's place is unknown."""
        if self.view is None:
            return np.zeros(len(points), bool)
        return self.view.saw_through(points, motion, self.surface.points, self.surface.tree)

    def excludes(self, points: Points) -> Bool[np.ndarray, "n"]:
        """Which points lie beyond the scan's footprint, where it saw nothing."""
        return np.asarray((points @ self.outline[:3] > self.outline[3]).any(axis=1))

    def segments(self, kinds: Int[np.ndarray, "surfels"], gap: float) -> Int[np.ndarray, "surfels"]:
        """Connected groups of one kind, with wider gaps where the scan is sparse. Ground and kinds under 0 get -1."""
        gaps = np.maximum(gap, 1.5 * self.surface.spacing)
        return components(self.graph, np.where(self.non_ground, kinds, -1), gaps)


def prepare_scan(
    points: Points,
    config: RigidConfig,
    up: Vector | None = None,
    times: Float[np.ndarray, "n"] | None = None,
) -> Scan:
    """The scan of (n, 3) valid float64 points in metres. `up` is a hint at the vertical."""
    fine, voxels = voxel_downsample(points, config.voxel_size)
    spreads, axes = np.linalg.eigh(np.cov(voxel_downsample(fine, 1.0)[0].T, bias=True))
    if is_planar := spreads[0] < 0.01**2 < spreads[1]:
        # A scanner that sweeps one plane sees walls, which go on above and below it.
        fine = np.concatenate([fine + layer * config.voxel_size * axes[:, 0] for layer in (0, -1, 1)])
    level, heights, ground = None if is_planar else level_frame(fine, up), None, np.zeros(len(fine), bool)
    up = axes[:, 0] if spreads[0] < _FLATNESS**2 * spreads[1] else None
    is_level = up is not None or (level is not None and level.rotation[2, 2] > 0.8)
    if level is not None:
        up, (heights, ground) = level.rotation[2], ground_heights(level.apply(fine))

    standing = np.flatnonzero(~ground)
    floor, floor_voxels = voxel_downsample(fine.compress(ground, axis=0), _GROUND_VOXEL)
    rows = np.empty(len(fine), int)
    rows[standing], rows[ground] = np.arange(len(standing)), len(standing) + floor_voxels
    kept = np.concatenate([fine.take(standing, axis=0), floor])
    if heights is not None:
        heights = np.append(heights[standing], np.zeros(len(floor)))
    surface = fit_surface(kept, up)
    surface.surfels[len(standing) :, 7] = np.inf  # The ground goes on between the rings that show it.
    if up is not None and level is None:
        up = _along_walls(surface, up)
    upright = _upright(up)
    (graph, areas), (view, outline) = together(
        lambda: (link_surfels(surface, len(standing)), area_weights(kept)),
        lambda: (
            None if is_planar else _find_view(points, upright, level),
            _outline(kept, upright, up is not None),
        ),
    )
    ground = np.arange(len(kept)) >= len(standing)
    non_ground = ~ground
    weights = areas * np.where(surface.vague | ground, _VAGUE_WEIGHT, 1)
    if view is not None:
        offsets = view.sensor.apply(kept)
        ranges = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        # Snow and dust return single points, where a pole or a wire returns a row of them.
        lone = np.flatnonzero(surface.spacing > np.maximum(0.2, 0.025 * ranges))
        specks = lone[view.stands_out(kept[lone])]
        non_ground[specks] = False
        weights *= np.minimum(ranges, 30)  # Traffic is near.
        weights[specks] *= _VAGUE_WEIGHT
    weights = balanced(surface.surfels, weights)
    return Scan(
        points,
        rows[voxels],
        surface,
        graph,
        areas,
        weights,
        ground,
        non_ground,
        heights,
        up,
        is_level,
        upright,
        view,
        outline,
        times,
    )


def _upright(up: Vector | None) -> RigidTransform:
    if up is None:
        return RigidTransform.identity()
    axis = np.eye(3)[np.abs(up).argmin()]
    side = np.cross(up, axis) / np.linalg.norm(np.cross(up, axis))
    return RigidTransform.of(np.array([np.cross(side, up), side, up]), np.zeros(3))


def _outline(points: Points, upright: RigidTransform, bounded: bool) -> Float[np.ndarray, "4 sides"]:
    angles = np.arange(32 * bounded) * np.pi / 16
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ upright.rotation[:2]
    reach = (directions.astype(np.float32) @ points.T.astype(np.float32)).max(axis=1)
    return np.vstack([directions.T, reach + 0.1])


def _find_view(points: Points, upright: RigidTransform, level: RigidTransform | None) -> RangeImage | None:
    """The view from the sensor, which is a place from where the scan hardly hides itself.

    That is the origin, or a roof above it, or in a map's frame a roof above the middle of the sweep.
    """
    sample = upright.apply(points[:: len(points) // 2000 + 1])
    middle = np.median(sample, axis=0)
    radius = np.median(np.linalg.norm(sample - middle, axis=1))
    places = [np.zeros(3)] if np.linalg.norm(middle) < 6 * radius else []
    if level is not None:
        roof = _ROOF_HEIGHT - level.translation[2]
        places += [np.array([*place[:2], roof]) for place in (*places, middle)]
    views = []
    for place in places:
        views.append(range_image(points, upright.shifted(-place)))
        if views[-1].hidden < _CLEAR_VIEW:
            break
    best = min(views, key=lambda view: view.hidden, default=None)
    return best if best and best.hidden < _USABLE_VIEW else None


def _along_walls(surface: Surface, rough: Vector) -> Vector:
    """The direction near `rough` that lies within the most surfaces: the vertical, where no ground shows."""
    normals, up = surface.normals[surface.thickness < 0.03], rough
    for _ in range(4):
        upright = 1 / (1 + (normals @ up / 0.1) ** 2) ** 2
        pull = 0.02 * (1 + upright.sum()) * np.outer(rough, rough)
        up = np.linalg.eigh((normals.T * upright) @ normals - pull)[1][:, 0]
    return up
