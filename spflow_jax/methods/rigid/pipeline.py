"""The `rigid` method: the static scene's motion, a rigid motion for each mover, then what bends."""

from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import members
from spflow_jax.methods.result import SceneMotion
from spflow_jax.methods.rigid.background import find_background
from spflow_jax.methods.rigid.bodies import BodyFinder
from spflow_jax.methods.rigid.explanation import Explanation
from spflow_jax.methods.rigid.mimics import drop_mimics
from spflow_jax.methods.rigid.remainder import bend, merge_fragments
from spflow_jax.methods.rigid.scans import ScanPair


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
