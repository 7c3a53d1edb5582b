"""The `rigid` method: a rigid motion for the static scene, and one for each moving object."""

from spflow_jax.methods.protocol import ScanMethod, ScanPair, SceneMotion
from spflow_jax.methods.rigid.ego import refit_ego
from spflow_jax.methods.rigid.objects import ObjectFinder
from spflow_jax.methods.rigid.scene import Scene


@ScanMethod
def rigid_motion(pair: ScanPair) -> SceneMotion:
    """Starts from a static scene, and adds the objects that lower the energy of docs/estimator.md."""
    scene, gap = Scene(pair.source, pair.witnesses), pair.config.segment_gap
    finder = ObjectFinder(scene, pair.tracks, pair.config)

    def settle() -> None:
        refit_ego(scene)
        finder.regroup()
        scene.rematch()

    finder.search(gap, growth=3)
    if not scene.on_wheels:  # Tumbling things touch, and so need a second, finer look.
        settle()
        finder.search(0.6 * gap, growth=0)
        settle()
    elif len(scene.witnesses) == 1:  # In a log, the ego motions are shared with the other pairs.
        refit_ego(scene)
    return SceneMotion(scene.ego, scene.residual_flow(), scene.labels, scene.costs)
