"""Bringing a pair of scans into the form that the estimator works on."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.ground import level_frame, on_ground
from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.rigid import Points, RigidTransform, principal_frame
from spflow_jax.geometry.segments import Graph, link_points, split_surface
from spflow_jax.geometry.surfaces import Surface, fit_surface
from spflow_jax.geometry.voxels import area_weights, spread, voxel_downsample

# Metres. A scene's radius is the median distance of its points from their middle.
_SMALLEST_RADIUS, _USUAL_RADIUS, _LARGE_RADIUS = 2.0, 6.0, 60.0
_WIDEST_SPACING = 0.6
_CELL, _GROUND_CELL = 0.1, 0.3
_FLATNESS = 0.35  # A scene whose height is under this share of its width has a vertical.


class Scan(NamedTuple):
    """A cloud in the working frame, and the thinned surface that stands for it."""

    points: Points
    cells: Int[np.ndarray, "n"]  # The row of the surface that stands for each point.
    surface: Surface
    areas: Float[np.ndarray, "cells"]  # Each cell's weight, when dense and sparse parts count alike.
    free: Bool[np.ndarray, "cells"]  # Not ground, so free to move.
    up: Float[np.ndarray, "3"] | None


class Outline:
    """The convex footprint of a scan, beyond which it saw nothing. Without a vertical it has no bounds."""

    def __init__(self, points: Points, up: Float[np.ndarray, "3"] | None) -> None:
        self._directions = np.zeros((3, 0))
        if up is not None:
            angles = np.arange(64) * np.pi / 32
            self._directions = np.linalg.svd(up[None])[2][1:].T @ np.stack([np.cos(angles), np.sin(angles)])
        self._reach = np.array([(points @ direction).max() + _CELL for direction in self._directions.T])

    def excludes(self, points: Points) -> Bool[np.ndarray, "n"]:
        return np.asarray((points @ self._directions > self._reach).any(axis=1))


class ScanPair(NamedTuple):
    """Two scans in a frame that the source's shape defines, so that the caller's axes do not matter."""

    source: Scan
    target: Scan
    graph: Graph  # Among the source's free cells.
    frame: RigidTransform  # From the caller's frame, before `zoom`.
    zoom: float

    def segments(self, kinds: Int[np.ndarray, "cells"], gap: float = 0.5) -> Int[np.ndarray, "cells"]:
        """The source's free cells in connected groups of one kind. Others, and negative kinds, get -1."""
        return split_surface(self.source.surface, self.graph, np.where(self.source.free, kinds, -1), gap)

    def motion_inward(self, motion: RigidTransform) -> RigidTransform:
        turned = self.frame @ motion @ self.frame.inverse()
        return RigidTransform.of(turned.rotation, turned.translation * self.zoom)

    def motion_outward(self, motion: RigidTransform) -> RigidTransform:
        shrunk = RigidTransform.of(motion.rotation, motion.translation / self.zoom)
        return self.frame.inverse() @ shrunk @ self.frame

    def flow_outward(self, flow: Points) -> Points:
        return flow @ (self.frame.rotation / self.zoom)


def prepare_pair(source: Points, target: Points, scale: float = 1.0) -> ScanPair:
    """Both clouds must be finite and not empty. `scale` is their metres per unit."""
    frame = principal_frame(source)
    source, target = frame.apply(source), frame.apply(target)
    zoom = scale * _zoom(source * scale)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(_prepare, target * zoom)
        own = _prepare(source * zoom)
        graph = link_points(own.surface, own.free)
        return ScanPair(own, other.result(), graph, frame, zoom)


def _zoom(points: Points) -> float:
    """The factor that brings a centred cloud to the size of a street, for which every length here is set.

    It enlarges a table top and shrinks millimetres. A large scene that is densely sampled stays as it is.
    """
    radius = float(np.sqrt(np.median(np.einsum("ij,ij->i", points, points))))
    if radius < 1e-6 or _SMALLEST_RADIUS <= radius <= _LARGE_RADIUS:
        return 1.0
    if radius > _LARGE_RADIUS:
        cells = voxel_downsample(points, radius * 1e-5)[0]
        sample = cells[spread(np.arange(len(cells)), 1000)]
        beside = query_tree(build_tree(cells), sample, 2, np.inf)[:, 1] % len(cells)
        if np.median(np.linalg.norm(cells[beside] - sample, axis=1)) < _WIDEST_SPACING:
            return 1.0
    return _USUAL_RADIUS / radius


def _prepare(points: Points) -> Scan:
    fine, cells = voxel_downsample(points, _CELL)
    level = level_frame(fine)
    ground = np.zeros(len(fine), bool) if level is None else on_ground(level.apply(fine))
    standing = fine[~ground]
    floor, floor_cells = voxel_downsample(fine[ground], _GROUND_CELL)
    rows = np.cumsum(~ground) - 1
    rows[ground] = len(standing) + floor_cells
    kept = np.concatenate([standing, floor])

    spreads, axes = np.linalg.eigh(np.cov(voxel_downsample(kept, 1.0)[0].T, bias=True))
    up = None
    if spreads[0] < _FLATNESS**2 * spreads[1]:
        up = axes[:, 0] if level is None else level.rotation[2]
    surface = fit_surface(kept, up)
    if up is not None and level is None:
        up = _along_walls(surface, up)
    return Scan(points, rows[cells], surface, area_weights(kept), np.arange(len(kept)) < len(standing), up)


def _along_walls(surface: Surface, rough: Float[np.ndarray, "3"]) -> Float[np.ndarray, "3"]:
    """The direction near `rough` that lies within the most surfaces: the vertical, where no ground shows."""
    normals, up = surface.normals[surface.thickness < 0.03], rough
    for _ in range(4):
        upright = 1 / (1 + (normals @ up / 0.1) ** 2) ** 2
        pull = 0.02 * (1 + upright.sum()) * np.outer(rough, rough)
        up = np.linalg.eigh((normals.T * upright) @ normals - pull)[1][:, 0]
    return up
