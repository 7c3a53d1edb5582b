"""How far an answer can be trusted, judged from the scans alone and in the same way for every method."""

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.matching import match
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import diffuse
from spflow_jax.geometry.surfels import Surfels, centres, move_surfels
from spflow_jax.geometry.voxels import draw, voxel_means
from spflow_jax.methods.protocol import SceneMotion
from spflow_jax.methods.rigid.scan import Scan

_FIT_SCALE = 0.03
_HALF_CONFIDENT = 0.3  # Metres of expected error.


def judge(source: Scan, target: Scan, motion: SceneMotion) -> tuple[Float[np.ndarray, "surfels"], float]:
    """Each source surfel's confidence, and the whole scene's fit, all from 0 to 1."""
    shifts = voxel_means(motion.residual, source.voxels)
    landed, travel = move_surfels(source.surface.surfels, motion.ego.matrix), np.zeros(len(source.areas))
    moved = np.flatnonzero(shifts[:, 0] ** 2 + shifts[:, 1] ** 2 + shifts[:, 2] ** 2)
    landed[moved, :3] += shifts[moved]
    travel[moved] = np.linalg.norm(shifts[moved], axis=1)
    costs = 1 - _scores(landed, target, 0.0) if motion.costs is None else motion.costs
    links, places = np.ones_like(source.graph.lengths), centres(landed)
    misfit = diffuse(source.graph, links, costs, 2)
    in_free_space = diffuse(
        source.graph, links, target.saw_through(places, RigidTransform.identity()) * 1.0, 1
    )
    offsets = source.surface.points - source.sensor
    # The error to expect, in metres: of the ego motion, of an object's own, and of a wrong label.
    error = 2e-4 * np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) + 0.06 * travel * (1 + 3 * misfit)
    error += 0.2 * misfit**2 + 0.3 * in_free_space
    confidence, is_seen = 1 / (1 + (error / _HALF_CONFIDENT) ** 2), target.clearance(places) > -0.5
    # Foliage, and what the target did not see, say little of whether the answer is right.
    weights = source.areas * np.where(is_seen, 1, 0.2) / (1 + (source.surface.thickness / 0.05) ** 2)
    return confidence, _fit(landed, weights * (source.non_ground | ~source.non_ground.any()), target)


def _scores(surfels: Surfels, target: Scan, scale: float) -> Float[np.ndarray, "n"]:
    return 1 - match(surfels, target.surface.surfels, target.surface.tree, scale)[0]


def _fit(landed: Surfels, weights: Float[np.ndarray, "surfels"], target: Scan) -> float:
    """Anything lands well in a cloud that fills its volume. Chance is the score a metre off the surface."""
    rows, counts = draw(weights, 600)
    landed = landed[rows]
    aside = np.pad(landed[:, 3:6], ((0, 0), (0, 6)))
    score, *astray = (_scores(landed + way * aside, target, _FIT_SCALE) for way in (0, 1, -1))
    chance = np.average(np.maximum(*astray), weights=counts)
    return float(max(np.average(score, weights=counts) - chance, 0) / (1 - chance + 1e-9))
