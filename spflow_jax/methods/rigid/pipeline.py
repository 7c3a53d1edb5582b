"""The `rigid` method: a rigid motion for the static scene, and one for each moving object."""

from spflow_jax.methods.protocol import ScanMethod, ScanPair, SceneMotion
from spflow_jax.methods.rigid.ego import refit_ego
from spflow_jax.methods.rigid.labelling import Labeller
from spflow_jax.methods.rigid.objects import ObjectFinder
from spflow_jax.methods.rigid.scene import Scene


@ScanMethod
def rigid_motion(pair: ScanPair) -> SceneMotion:
    """Starts from a static scene, and adds the objects that lower the energy of docs/estimator.md."""
    scene, gap = Scene(pair.source, pair.witnesses), pair.config.segment_gap
    labeller = Labeller(scene, pair.config)
    finder = ObjectFinder(labeller, pair.tracks)
    finder.search(gap, growth=3)
    if not scene.on_wheels:  # Tumbling things touch, so ever finer segments get their turn.
        for share in (0.6, 0.4, None):
            refit_ego(scene)
            labeller.regroup()
            if share:
                finder.search(share * gap, growth=0)
    elif len(scene.witnesses) == 1:  # In a log, the other pairs rely on this ego motion as it is.
        refit_ego(scene)
    return SceneMotion(scene.ego, scene.residual_flow(), scene.labels, scene.costs)
