"""The `rigid` method: a rigid motion for the static scene, and one for each moving object."""

from spflow_jax.methods.protocol import ScanMethod, ScanPair, SceneMotion
from spflow_jax.methods.rigid.ego import refit_ego
from spflow_jax.methods.rigid.objects import ObjectFinder
from spflow_jax.methods.rigid.scene import STATIC, Scene


@ScanMethod
def rigid_motion(pair: ScanPair) -> SceneMotion:
    """Starts from a static scene, and adds the objects that lower the energy of docs/estimator.md."""
    scene, gap = Scene(pair.source, pair.witnesses), pair.config.segment_gap
    finder = ObjectFinder(scene, pair.tracks, pair.config)

    def settle() -> None:
        scene.motions[STATIC] = refit_ego(scene.source, scene.target, scene.ego, scene.static())
        finder.regroup()
        scene.rematch()

    finder.search(gap, growth=3)
    if scene.is_blind:  # Without free space, the fit alone must tell the objects apart.
        settle()
        if not scene.on_wheels:  # Tumbling things touch, and so need a finer look.
            finder.search(0.6 * gap, growth=0)
            settle()
    return SceneMotion(scene.ego, scene.residual_flow(), scene.labels, scene.costs)
