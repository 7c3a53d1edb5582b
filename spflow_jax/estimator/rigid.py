"""The `rigid` method: the static scene's motion, a rigid motion for each mover, then what bends."""

import numpy as np

from spflow_jax.estimator.background import find_background
from spflow_jax.estimator.bodies import BodyFinder
from spflow_jax.estimator.explanation import Explanation
from spflow_jax.estimator.mimics import drop_mimics
from spflow_jax.estimator.remainder import bend, merge_fragments
from spflow_jax.estimator.result import SceneMotion
from spflow_jax.estimator.scans import ScanPair, prepare_pair
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import members
from spflow_jax.types import Cloud, Vectors


def rigid_flow(source: Cloud, target: Cloud) -> Vectors:
    pair = prepare_pair(source.points, target.points)
    return pair.flow_outward(fit_scene(pair).flow).astype(np.float32)


def fit_scene(
    pair: ScanPair, ego: RigidTransform | None = None, guess: RigidTransform | None = None
) -> SceneMotion:
    """A known `ego` motion is used as it is; a `guess` is one more place to start looking for it."""
    scene = Explanation(pair, ego or find_background(pair, guess))
    BodyFinder(scene).solve(keep_background=ego is not None)
    merge_fragments(scene)
    drop_mimics(scene)
    points, cells = pair.source.points, pair.source.cells
    flow, labels = bend(scene)[cells], scene.labels[cells]
    for rows in members(labels):
        flow[rows] += scene.motions[labels[rows[0]]].flow(points[rows])
    return SceneMotion(flow, scene.background, scene.labels)
