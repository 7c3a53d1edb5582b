"""Fast global registration (Zhou, Park and Koltun, 2016): one rigid motion from matched FPFH features."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from spflow_jax.geometry.normals import estimate_normals
from spflow_jax.geometry.rigid import Points, RigidTransform, fit_rigid
from spflow_jax.geometry.sampling import farthest_points
from spflow_jax.methods.baselines.fpfh import fpfh
from spflow_jax.methods.baselines.subsampling import at_most
from spflow_jax.types import Cloud, Vectors

Features = Float[np.ndarray, "n 33"]


@dataclass(frozen=True)
class FgrConfig:
    """Lengths are multiples of the spacing between key points, so that any unit serves."""

    key_points: int = 3000
    most_points: int = 32_768
    feature_radius: float = 8.0
    inlier_distance: float = 1.5
    # Three matches count only if the sides of their two triangles agree to this ratio.
    side_ratio: float = 0.95
    most_triangles: int = 1000
    rounds: int = 96


def fgr(source: Points, target: Points, config: FgrConfig) -> RigidTransform:
    """The motion that takes the (n, 3) source onto the (m, 3) target, however far apart they lie."""
    (source, source_normals), (target, target_normals) = (_key_points(p, config) for p in (source, target))
    spacing = float(np.median(KDTree(source).query(source, 2)[0][:, 1]))
    if not 0 < spacing < np.inf:  # A single point has no shape to match.
        return RigidTransform.identity().shifted(target.mean(axis=0) - source.mean(axis=0))
    source_features = fpfh(source, source_normals, config.feature_radius * spacing)
    target_features = fpfh(target, target_normals, config.feature_radius * spacing)
    return align(source, target, source_features, target_features, config.inlier_distance * spacing, config)


def align(
    source: Points,
    target: Points,
    source_features: Features,
    target_features: Features,
    inlier_distance: float,
    config: FgrConfig,
) -> RigidTransform:
    """Minimise the Geman-McClure loss of consistent matches while its width shrinks to `inlier_distance`."""
    source_rows, target_rows = _mutual_matches(source_features, target_features)
    source, target = source[source_rows], target[target_rows]
    votes = _triangle_votes(source, target, config)
    motion, width = fit_rigid(source, target, votes), np.ptp(source, axis=0).max() ** 2
    for done in range(config.rounds):
        width = max(width / 1.4 ** (done % 2), inlier_distance**2)
        squared = ((motion.apply(source) - target) ** 2).sum(axis=1)
        motion = fit_rigid(source, target, votes * (width / (width + squared)) ** 2)
    return motion


def fgr_flow(source: Cloud, target: Cloud) -> Vectors:
    """The (n, 3) flow of the source, in the clouds' own frame and units, with the default settings."""
    return fgr(source.points, target.points, FgrConfig()).flow(source.points).astype(np.float32)


def _key_points(points: Points, config: FgrConfig) -> tuple[Points, Points]:
    """Evenly spread points, with normals that face the cloud's middle wherever it has moved."""
    points = at_most(points, config.most_points)
    middle = points.mean(axis=0)
    keys = points[np.unique(farthest_points(points - middle, min(config.key_points, len(points))))]
    normals = estimate_normals(points, queries=keys)
    return keys, normals * np.where((normals * (middle - keys)).sum(axis=1, keepdims=True) < 0, -1.0, 1.0)


def _mutual_matches(source: Features, target: Features) -> tuple[Int[np.ndarray, "k"], Int[np.ndarray, "k"]]:
    squared = (source**2).sum(axis=1)[:, None] + (target**2).sum(axis=1) - 2 * source @ target.T
    forward, backward = squared.argmin(axis=1), squared.argmin(axis=0)
    rows = np.flatnonzero(backward[forward] == np.arange(len(source)))
    return rows, forward[rows]


def _triangle_votes(source: Points, target: Points, config: FgrConfig) -> Int[np.ndarray, "n"]:
    """How often each match is a corner of a random triangle that keeps its shape."""
    corners = np.random.default_rng(0).integers(len(source), size=(100 * len(source), 3))
    for a, b in ((0, 1), (1, 2), (2, 0)):
        one, other = (np.linalg.norm(p[corners[:, a]] - p[corners[:, b]], axis=1) for p in (source, target))
        corners = corners[(config.side_ratio * one < other) & (config.side_ratio * other < one)]
    return np.bincount(corners[: config.most_triangles].ravel(), minlength=len(source))
