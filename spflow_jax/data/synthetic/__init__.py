"""Seeded scenes with colour and exact flow, in Velodyne axes. Each frame is ray-cast on its own."""

import numpy as np

from spflow_jax.data.synthetic.drive import Sweep, generate_log
from spflow_jax.data.synthetic.shapes import shapes_scene
from spflow_jax.data.synthetic.street import street_scene
from spflow_jax.data.synthetic.world import Scene
from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.types import Pair

__all__ = ["KINDS", "Scene", "Sweep", "generate_log", "make_scene", "render_scene"]

KINDS = ("shapes", "street")
_FEWEST_POINTS = 1024  # A scene that shows less is drawn again.


def render_scene(
    seed: int,
    kind: str = "shapes",
    points: int = 8192,
    *,
    whole: bool = False,
    beams: int | None = None,
    still: bool = False,
) -> Scene:
    """A pair with its ego motion and masks. Each cloud has at most `points` rows, in random order.

    For a street, `whole` keeps the ground and the full circle, and `beams` fixes the LiDAR's beam count.
    With `still`, nothing moves but the sensor.
    """
    if kind not in KINDS:
        raise unknown_name("kind of scene", kind, KINDS)
    if points < 1 or (beams is not None and beams < 16):
        raise SpflowError(f"A scene needs 1 point and 16 beams or more, not {points} and {beams}.")
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    while True:
        scene = (
            shapes_scene(rng, points, still)
            if kind == "shapes"
            else street_scene(rng, points, whole, beams, still)
        )
        source, target, _ = scene.pair
        if min(len(source.points), len(target.points)) >= min(points, _FEWEST_POINTS):
            return scene


def make_scene(
    seed: int, kind: str = "shapes", points: int = 8192, *, whole: bool = False, beams: int | None = None
) -> Pair:
    """The pair of `render_scene`."""
    return render_scene(seed, kind, points, whole=whole, beams=beams).pair
