"""Preparing a scan, once: its ground, surfels, neighbour graph and free space. Lengths are in metres."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.balance import balanced
from spflow_jax.geometry.free_space import BLIND, RangeImage, clearance, saw_through
from spflow_jax.geometry.ground import ground_heights
from spflow_jax.geometry.matrices import Vector
from spflow_jax.geometry.outline import Outline, find_outline
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Graph, components, link_surfels
from spflow_jax.geometry.surfels import RADIUS, Surface, fit_surface
from spflow_jax.geometry.threads import together
from spflow_jax.geometry.voxels import area_weights, crowded, voxel_downsample
from spflow_jax.methods.rigid.config import RigidConfig
from spflow_jax.methods.rigid.orientation import along_walls, orient, upright_rotation
from spflow_jax.methods.rigid.viewpoint import find_view

_TALL = 2.5
VAGUE_WEIGHT = 0.05  # Scan rings fit best when the sensor stands still.
_TRAFFIC_RANGE = 30.0  # Up to here, the further a thing is, the less likely it is to move.


class Scan(NamedTuple):
    """A cloud in metres, and a surfel for each voxel. Surfels off the ground come first."""

    points: Points
    voxels: Int[np.ndarray, "n"]  # The surfel that stands for each point.
    surface: Surface
    link: Callable[[], Graph]  # Gives the `graph`, which only a source needs.
    areas: Float[np.ndarray, "surfels"]  # Weights under which dense and sparse parts count alike.
    ego_weights: Float[np.ndarray, "surfels"]  # How much each says of the ego motion.
    ground: Bool[np.ndarray, "surfels"]
    non_ground: Bool[np.ndarray, "surfels"]  # Those that may move: neither ground nor specks in the air.
    heights: Float[np.ndarray, "surfels"] | None  # Above the ground, if there is any.
    floor: float  # The height of the ground's main plane along `up`, or NaN.
    up: Vector | None
    is_level: bool  # The scene spreads out along the ground, so what moves stays on it.
    upright: RigidTransform  # A rotation that makes z the vertical, if there is one.
    view: RangeImage | None  # None where the sensor's place is unknown.
    outline: Outline  # Beyond it, the scan saw nothing.
    times: Float[np.ndarray, "n"] | None  # Of the points, in seconds from the scan's time stamp.

    @property
    def graph(self) -> Graph:
        """The links between neighbouring surfels off the ground."""
        return self.link()

    @property
    def sensor(self) -> Vector:
        """The sensor's place, or the origin if that is unknown."""
        return np.zeros(3) if self.view is None else self.view.place

    def clearance(self, points: Points, motion: RigidTransform | None = None) -> Float[np.ndarray, "n"]:
        """Over 0 where this scan saw through a point that `motion` brings here; NaN where it cannot say."""
        return clearance(self.view or BLIND, points, motion.matrix if motion else np.eye(4))

    def saw_through(self, points: Points, motion: RigidTransform) -> Bool[np.ndarray, "n"]:
        """Whether the place to which `motion` brings each point was seen empty."""
        return saw_through(self.view or BLIND, self.surface.points, self.surface.tree, points, motion.matrix)

    def segments(self, kinds: Int[np.ndarray, "surfels"], gap: float) -> Int[np.ndarray, "surfels"]:
        """Connected groups of one kind, with wider gaps where the scan is sparse.

        The ground and kinds under 0 get -1.
        """
        gaps = np.maximum(gap, 1.5 * self.surface.spacing)
        return components(self.graph, np.where(self.non_ground, kinds, -1), gaps)


def prepare_scan(
    points: Points,
    config: RigidConfig,
    up: Vector | None = None,
    times: Float[np.ndarray, "n"] | None = None,
    in_map: bool = False,
) -> Scan:
    """The scan of (n, 3) valid float64 points in metres.

    `up` is a hint at the vertical. The origin of a cloud that came `in_map` coordinates is not the sensor.
    """
    fine, voxels = voxel_downsample(points, config.voxel_size)
    level, up, is_level, is_planar = orient(fine[:: len(fine) // 30_000 + 1], up)
    if is_planar and up is not None:
        # A scanner that sweeps one plane sees walls, which go on above and below it.
        fine = np.concatenate([fine + layer * config.voxel_size * up for layer in (0, -1, 1)])
    downsampled, view = together(
        lambda: _downsample(fine, level, config),
        lambda: None if is_planar else find_view(points, upright_rotation(up), level, in_map),
    )
    kept, rows, standing, heights = downsampled
    voxels, ground = rows[voxels], np.arange(len(kept)) >= standing
    surface, meanwhile = together(
        lambda: fit_surface(kept, up if is_level else None),
        lambda: (area_weights(kept), np.zeros(0) if view is None else view.relief(kept)),
    )
    areas, relief = meanwhile
    surface.surfels[standing:, RADIUS] = np.inf  # The ground goes on between the rings that show it.
    if up is not None and level is None:
        up = along_walls(surface, up)
    upright = upright_rotation(up)
    outline = find_outline(kept, None if up is None else upright)
    weights, specks = areas, np.zeros(len(kept), bool)
    if view is not None:
        offsets = view.sensor.apply(kept)
        ranges = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        # Snow and dust return single points, where a pole or a wire returns a row of them.
        single = np.bincount(voxels, minlength=len(kept)) <= 2
        specks = single & (surface.spacing > np.maximum(0.2, 0.025 * ranges)) & (relief > 0)
        # Beside a much nearer return lies a shadow's edge or a grazed wall, which travel with the sensor.
        is_grazed = ~ground & (relief < -0.5 - 0.03 * ranges)
        weights = areas * np.minimum(ranges, _TRAFFIC_RANGE) * np.where(is_grazed, 0.01, 1)
    weights = balanced(surface.surfels, weights * np.where(surface.vague | ground | specks, VAGUE_WEIGHT, 1))
    return Scan(
        points=points,
        voxels=voxels,
        surface=surface,
        link=cache(partial(link_surfels, surface, standing)),
        areas=areas,
        ego_weights=weights,
        ground=ground,
        non_ground=~ground & ~specks,
        heights=heights,
        floor=-level.translation[2] if level is not None and standing < len(kept) else np.nan,
        up=up,
        is_level=is_level,
        upright=upright,
        view=view,
        outline=outline,
        times=times,
    )


def _downsample(
    fine: Points, level: RigidTransform | None, config: RigidConfig
) -> tuple[Points, Int[np.ndarray, "fine"], int, Float[np.ndarray, "surfels"] | None]:
    """The surfels' centres, the surfel of each voxel, how many are off the ground, and their heights.

    Only small things need small voxels. So the ground gets large ones, and in a large scan so does what
    stands taller than people do, and then the most crowded parts.
    """
    heights, ground = (
        (None, np.zeros(len(fine), bool)) if level is None else ground_heights(level.apply(fine))
    )
    low = ~ground
    if heights is not None and np.count_nonzero(low) > config.surfels:
        low &= heights < _TALL
    high, low = np.flatnonzero(~ground & ~low), np.flatnonzero(low)
    is_crowded = crowded(fine.take(low, axis=0), config.surfels)
    sparse = low[~is_crowded]
    parts, rows = [fine.take(sparse, axis=0)], np.empty(len(fine), int)
    rows[sparse] = np.arange(len(sparse))
    for part, times in ((low[is_crowded], 2), (high, 4), (np.flatnonzero(ground), 4)):
        means, voxels = voxel_downsample(fine.take(part, axis=0), times * config.voxel_size)
        rows[part] = sum(map(len, parts)) + voxels
        parts.append(means)
    if heights is not None:
        heights = np.bincount(rows, heights * ~ground) / np.bincount(rows)
    return np.concatenate(parts), rows, sum(map(len, parts[:-1])), heights
