"""How far an answer can be trusted, judged from the scans alone and in the same way for every method."""

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.segments import diffuse
from spflow_jax.geometry.surfels import Surfels, centres, match, move_surfels
from spflow_jax.geometry.voxels import draw, voxel_means
from spflow_jax.methods.protocol import SceneMotion
from spflow_jax.methods.rigid.scan import Scan

_FIT_SCALE = 0.03


def judge(source: Scan, target: Scan, motion: SceneMotion) -> tuple[Float[np.ndarray, "surfels"], float]:
    """Each source surfel's confidence, and the whole scene's fit, all from 0 to 1."""
    landed = move_surfels(source.surface.surfels, motion.ego.matrix)
    shifts = voxel_means(motion.residual, source.voxels)
    landed[: len(shifts), :3] += shifts
    scores = _scores(landed, target, 0.0) if motion.costs is None else 1 - motion.costs
    # Landing where the target saw through is wrong. Landing where it could not see is only unproven.
    clearance = target.clearance(centres(landed))
    scores = np.where(clearance > 0, 0, np.where(clearance < -0.5, np.maximum(scores, 0.6), scores))
    confidence = (scores + 2 * diffuse(source.graph, np.ones(len(source.graph.ends)), scores)) / 3
    is_seen = clearance > -0.5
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
