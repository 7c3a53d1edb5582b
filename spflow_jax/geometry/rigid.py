"""Rigid motions, and fitting them to pairs of points."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

Points = Float[np.ndarray, "n 3"]
Matrix = Float[np.ndarray, "4 4"]


class RigidTransform(NamedTuple):
    """The motion `p -> R p + t`, held as a float64 4 × 4 matrix. `a @ b` applies b first."""

    matrix: Matrix

    @staticmethod
    def identity() -> "RigidTransform":
        return RigidTransform(np.eye(4))

    @staticmethod
    def of(rotation: Float[np.ndarray, "3 3"], translation: Float[np.ndarray, "3"]) -> "RigidTransform":
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = rotation, translation
        return RigidTransform(matrix)

    @property
    def rotation(self) -> Float[np.ndarray, "3 3"]:
        return self.matrix[:3, :3]

    @property
    def translation(self) -> Float[np.ndarray, "3"]:
        return self.matrix[:3, 3]

    def apply(self, points: Points) -> Points:
        return points @ self.rotation.T + self.translation

    def flow(self, points: Points) -> Points:
        """Where each point goes, minus where it is."""
        return points @ (self.rotation - np.eye(3)).T + self.translation

    def inverse(self) -> "RigidTransform":
        return RigidTransform.of(self.rotation.T, -self.rotation.T @ self.translation)

    def shifted(self, offset: Float[np.ndarray, "3"]) -> "RigidTransform":
        """This motion, then a translation."""
        return RigidTransform.of(self.rotation, self.translation + offset)

    def scaled(self, share: float) -> "RigidTransform":
        """The motion of `share` times as long at the same pace, to first order in the turn."""
        turn = Rotation.from_matrix(self.rotation).as_rotvec()
        return RigidTransform.of(Rotation.from_rotvec(share * turn).as_matrix(), share * self.translation)

    def __matmul__(self, first: "RigidTransform") -> "RigidTransform":
        return RigidTransform(self.matrix @ first.matrix)


def fit_rigid(
    source: Points, target: Points, weights: Float[np.ndarray, "n"] | None = None
) -> RigidTransform:
    """The motion that takes each source row to its target row with the least weighted squared error.

    Where the points leave a rotation open (they are few, or on a line) it is the smallest one.
    """
    weights = np.ones(len(source)) if weights is None else np.asarray(weights, np.float64)
    if not weights.sum() > 0:
        return RigidTransform.identity()
    start, end = (np.average(cloud, axis=0, weights=weights) for cloud in (source, target))
    covariance = (target - end).T * weights @ (source - start)
    left, _, right = np.linalg.svd(covariance + (1e-9 * np.abs(covariance).max() + 1e-30) * np.eye(3))
    rotation = left * (1, 1, np.sign(np.linalg.det(left @ right))) @ right
    return RigidTransform.of(rotation, end - rotation @ start)


def fit_rigid_robustly(
    source: Points, target: Points, weights: Float[np.ndarray, "n"] | None = None, tolerance: float = 0.02
) -> RigidTransform:
    """The motion that most of the weight agrees on, to within about `tolerance`."""
    weights = np.ones(len(source)) if weights is None else weights
    motion, width = fit_rigid(source, target, weights), np.inf
    for _ in range(12):
        errors = np.linalg.norm(motion.apply(source) - target, axis=1)
        width = max(min(0.7 * width, float(np.median(errors))), tolerance)
        motion = fit_rigid(source, target, weights / (1 + (errors / width) ** 2) ** 2)
    return motion


def principal_frame(points: Points) -> RigidTransform:
    """The motion into a frame that the points themselves define: widest axis first, thinnest last.

    Grids laid out in it cut a cloud the same way whatever its axes, origin and row order were.
    """
    middle = points.mean(0, dtype=np.float64)
    offsets = points - middle
    # Far strays must not set the frame, so each point pulls with bounded strength.
    squared = np.einsum("ij,ij->i", offsets, offsets)
    weights = 1 / (1 + squared / (9 * np.median(squared) + 1e-18))
    middle += weights @ offsets / weights.sum()
    offsets = (points - middle) * np.sqrt(weights)[:, None]
    axes = np.linalg.eigh(offsets.T @ offsets)[1].T[::-1]
    along = axes @ offsets.T
    axes = axes * np.where((along * along * along).sum(1) < 0, -1, 1)[:, None]
    axes[1] = np.cross(axes[2], axes[0])
    return RigidTransform.of(axes, -axes @ middle)
