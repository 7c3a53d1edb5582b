"""The `rigid` method: a rigid motion for the static scene, and one for each moving object."""

import numpy as np

from spflow_jax.geometry.segments import members
from spflow_jax.methods.protocol import ScanMethod, ScanPair, SceneMotion
from spflow_jax.methods.rigid.ego import refit_ego
from spflow_jax.methods.rigid.objects import ObjectFinder
from spflow_jax.methods.rigid.scene import STATIC, Scene


@ScanMethod
def rigid_motion(pair: ScanPair) -> SceneMotion:
    """Starts from a static scene, and adds the objects that lower the energy of docs/estimator.md."""
    source, config = pair.source, pair.config
    scene = Scene(source, pair.witnesses)
    finder = ObjectFinder(scene, pair.tracks, config)
    finder.search(config.segment_gap, 3)
    if len(scene.witnesses) == 1 and not scene.on_wheels:
        for last in (False, True):
            static = np.append(scene.labels, STATIC) == STATIC
            scene.motions[STATIC] = refit_ego(
                source, scene.target, scene.ego, [static[:-1], static[scene.claims]]
            )
            finder.regroup()
            scene.rematch()
            if not last:
                finder.search(0.6 * config.segment_gap, 0)
    labels, residual = scene.labels[source.voxels], np.zeros(source.points.shape)
    moving = np.flatnonzero(labels)
    for rows in members(labels[moving]):
        points = source.points[moving[rows]]
        residual[moving[rows]] = scene.motions[labels[moving[rows[0]]]].apply(points) - scene.ego.apply(
            points
        )
    return SceneMotion(scene.ego, residual, scene.labels, scene.costs)
