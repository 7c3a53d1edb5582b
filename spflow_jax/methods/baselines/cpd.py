"""Non-rigid coherent point drift (Myronenko and Song, 2010), without any n × m matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from spflow_jax.geometry.rigid import Points
from spflow_jax.geometry.sampling import farthest_points
from spflow_jax.methods.baselines.subsampling import at_most
from spflow_jax.types import Cloud, Vectors

_BLOCK = 64  # Targets matched at once: near one another, and few enough for the cache.
_FAINTEST = 16.0  # Affinities under exp(-16) are left out.
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class CpdConfig:
    """Lengths are in units of the source's root-mean-square radius."""

    width: float = 2.0  # β: how far apart points still move together.
    stiffness: float = 2.0  # λ
    outlier_share: float = 0.1  # w
    # Consecutive scans are nearly aligned, so the mixture starts narrower than the whole cloud.
    first_deviation: float = 0.15
    rounds: int = 100
    tolerance: float = 2e-3  # A round that changes the variance by a smaller share is the last.
    anchors: int = 256  # Bounds the rank of the motion field.
    most_points: int = 8192


@threadpool_limits.wrap(1, "blas")  # Its products are small: more threads only wait for one another.
def cpd(source: Points, target: Points, config: CpdConfig) -> Points:
    """The displacement of every source point. The field is fitted on `most_points` of each cloud."""
    middle = source.mean(axis=0, dtype=np.float64)
    offsets = source - middle
    radius = np.sqrt((offsets**2).sum(axis=1).mean()) or 1.0
    everywhere = offsets / radius
    source, target = (
        at_most(everywhere, config.most_points),
        (at_most(target, config.most_points) - middle) / radius,
    )
    target = target[KDTree(target, _BLOCK).indices]
    kernel, whitening = _low_rank_kernel(source, config)
    basis = kernel(source) @ whitening
    weights = np.zeros((basis.shape[1], 3))
    moved, variance = source, config.first_deviation**2
    for _ in range(config.rounds):
        mass, pull, spread = _expect(moved, target, variance, config.outlier_share)
        if mass.sum() == 0:  # The clouds lie too far apart for this variance.
            variance *= 4
            continue
        system = basis.T @ (basis * mass) + config.stiffness * variance * np.eye(len(weights))
        weights = np.linalg.solve(system, basis.T @ (pull - mass * source))
        moved = source + basis @ weights
        error = spread - 2 * (pull * moved).sum() + (mass * moved**2).sum()
        before, variance = variance, max(error / (3 * mass.sum()), 1e-7)
        if abs(variance - before) < config.tolerance * before:
            break
    blocks = np.array_split(everywhere, len(everywhere) // _ROWS_AT_ONCE + 1)
    return radius * np.concatenate([kernel(block) @ (whitening @ weights) for block in blocks])


def cpd_flow(source: Cloud, target: Cloud) -> Vectors:
    """The (n, 3) flow of the source, in the clouds' own frame and units, with the default settings."""
    return cpd(source.points, target.points, CpdConfig()).astype(np.float32)


def _low_rank_kernel(
    points: Points, config: CpdConfig
) -> tuple[Callable[[Points], Float[np.ndarray, "n a"]], Float[np.ndarray, "a r"]]:
    """Nyström's method: with B = kernel(points) @ whitening, B Bᵀ is the Gaussian kernel matrix."""
    anchors = points[farthest_points(points, min(config.anchors, len(points)))]

    def kernel(queries: Points) -> Float[np.ndarray, "n a"]:
        return np.exp(cdist(queries, anchors, "sqeuclidean") / (-2 * config.width**2))

    values, vectors = np.linalg.eigh(kernel(anchors))
    kept = values > 1e-12 * values[-1]
    return kernel, vectors[:, kept] / np.sqrt(values[kept])


def _expect(
    moved: Points, target: Points, variance: float, outlier_share: float
) -> tuple[Float[np.ndarray, "n 1"], Points, float]:
    """With P the posterior of source i given target j: Σ_j P_ij, Σ_j P_ij x_j and Σ_ij P_ij |x_j|²."""
    uniform = (2 * np.pi * variance) ** 1.5 * outlier_share / (1 - outlier_share) * len(moved) / len(target)
    unit = np.sqrt(2 * variance)
    sources, sums, spread = np.ascontiguousarray(moved.T / unit), np.zeros((4, len(moved))), 0.0
    for start in range(0, len(target), _BLOCK):
        block = target[start : start + _BLOCK]
        # Measured from the block's middle, float32 is exact enough for distances by matrix product.
        middle = block.mean(axis=0) / unit
        near, around = block / unit - middle, sources - middle[:, None]
        near_squared, squared = (near**2).sum(axis=1), np.einsum("in,in->n", around, around)
        rows = np.flatnonzero(squared < (np.sqrt(near_squared.max()) + np.sqrt(_FAINTEST)) ** 2)
        left = np.column_stack([2 * near, -near_squared, -np.ones(len(near))]).astype(np.float32)
        right = np.vstack([around.take(rows, 1), np.ones(len(rows)), squared[rows]], dtype=np.float32)
        affinity = left @ right
        np.exp(affinity.clip(-60, 0, out=affinity), out=affinity)  # Denormals would be slow.
        totals = affinity @ right[3]
        shares = 1 / (totals + uniform + 1e-15)
        sums[:, rows] += (np.vstack([block.T, np.ones(len(block))]) * shares).astype(np.float32) @ affinity
        spread += (totals * shares) @ (block**2).sum(axis=1)
    return sums[3:].T, sums[:3].T, spread
