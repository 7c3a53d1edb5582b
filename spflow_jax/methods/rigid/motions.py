"""The motion of one object: a wide search, then a close fit that prefers plain motions."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.alignment import align
from spflow_jax.geometry.kdtree import build_tree, rows_around
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.surfels import centres, move_surfels
from spflow_jax.geometry.voting import hough_votes
from spflow_jax.geometry.voxels import draw, spread
from spflow_jax.methods.rigid.scene import Scene

_TRAVEL_SPEED = (
    18.0  # Metres a second that cost half a surfel. Of two motions that fit alike, the slower wins.
)
_SEARCH_SCALES = np.repeat([0.3, 0.2, 0.1, 0.05, 0.0], 2)
_POLISH_SCALES = np.repeat([0.05, 0.0], [2, 6])


class Freedom(NamedTuple):
    """How fast an object is expected to depart from the ego motion. Tilt and climb need a known vertical."""

    tilt: float  # Radians a second.
    turn: float
    climb: float  # Metres a second.

    def stiffness(self, up: Float[np.ndarray, "3"] | None, dt: float) -> Float[np.ndarray, "6 6"]:
        """The prior's weights on a rotation vector and a shift, over `dt` seconds."""
        stiffness = np.diag(np.repeat([self.turn**-2, _TRAVEL_SPEED**-2], 3))
        if up is not None:
            stiffness[:3, :3] += (np.eye(3) - np.outer(up, up)) / self.tilt**2
            stiffness[3:, 3:] += np.outer(up, up) / self.climb**2
        return stiffness / (2 * dt**2)


_TUMBLING, _SEARCHING, DRIVING = Freedom(np.inf, 1.0, np.inf), Freedom(0.3, 1.0, 2.0), Freedom(0.1, 0.3, 0.3)


def search_motion(scene: Scene, rows: Rows, reach: float, tracked: list[RigidTransform]) -> RigidTransform:
    """The best motion for the source `rows`, within `reach` metres of the ego motion.

    Unless a `tracked` motion fits, the worst-explained surfels vote among those of the target that nothing
    else explains.
    """
    if tracked:
        motion, cost = _fit(scene, rows, tracked, _SEARCH_SCALES[4:], 64, _SEARCHING)
        if cost < -0.3 * len(rows):
            return motion
    current, upright = scene.motions[np.bincount(scene.labels[rows]).argmax()], scene.target.upright
    worst = rows[draw(scene.costs[rows] ** 2 + scene.vacated[rows] + 1e-3, 48)[0]]
    voters = move_surfels(scene.source.surface.surfels[worst], scene.ego.matrix)
    near = rows_around(scene.target.surface.tree, centres(voters), reach)
    unclaimed = near[(scene.costs_without(rows, near) > 0.5) & scene.target.non_ground[near]]
    shifts = hough_votes(
        move_surfels(voters, upright.matrix),
        move_surfels(scene.target.surface.surfels[spread(unclaimed, 2000)], upright.matrix),
        reach * np.array([1, 1, 1 if scene.source.heights is None else 0.15]),
        max(0.28, reach / 30),
        3,
    )
    starts = [current, *tracked, *map(scene.ego.shifted, shifts @ upright.rotation)]
    return _fit(scene, rows, starts, _SEARCH_SCALES, 96, _SEARCHING)[0]


def polish_motion(scene: Scene, rows: Rows, motion: RigidTransform, most: int) -> RigidTransform:
    """Fits at most `most` surfels. An object stays level and barely turns unless the evidence says otherwise."""
    # The errors of a large object's surfels are not independent, so the prior tightens with their number.
    tight = Freedom(*np.multiply(DRIVING, np.sqrt(100 / (100 + len(rows)))))
    driving, driving_cost = _fit(scene, rows, [motion], _POLISH_SCALES, most, tight)
    margin = (3 + 0.08 * len(rows)) * (0.2 if scene.source.up is None else 1)
    tumbling, tumbling_cost = _fit(scene, rows, [motion], _POLISH_SCALES, most, _TUMBLING)
    return driving if driving_cost < tumbling_cost + margin else tumbling


def _fit(
    scene: Scene,
    rows: Rows,
    starts: list[RigidTransform],
    scales: Float[np.ndarray, "steps"],
    most: int,
    freedom: Freedom,
) -> tuple[RigidTransform, float]:
    """The best of the motions that the starts lead to, and its cost."""
    target, body = scene.target.surface, scene.source.surface.surfels[rows]
    sample, points = body[spread(np.arange(len(rows)), most)], centres(body)
    tree, weights = build_tree(points), np.full(len(sample), len(rows) / len(sample))
    stiffness = freedom.stiffness(scene.target.up if scene.source.up is not None else None, scene.dt)
    fits = []
    for start in starts:
        near = rows_around(target.tree, start.apply(points), 0.3 + scales[0])
        others = scene.costs_without(rows, near)
        unclaimed = np.flatnonzero((others > 0.3) & scene.target.non_ground[near])
        picked = spread(unclaimed, most)
        shares = np.full(len(picked), len(unclaimed) / max(len(picked), 1))
        matrix, cost, saving = align(
            *(sample, weights, target.surfels, target.tree),
            *(target.surfels[near[picked]], shares, others[picked], body, tree),
            *(start.matrix, scene.ego.matrix, stiffness, scales),
        )
        # A fragment must not win by landing on something larger than itself.
        fits.append((RigidTransform(matrix), cost - min(saving, 0.8 * len(rows))))
    return min(fits, key=lambda fit: fit[1])
