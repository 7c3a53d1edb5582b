"""The motion of one body: a wide search, then a close fit that prefers plain motions."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.alignment import align
from spflow_jax.geometry.kdtree import build_tree, rows_around
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.surfaces import centres, move_surfels
from spflow_jax.geometry.voting import hough_votes
from spflow_jax.geometry.voxels import draw, spread
from spflow_jax.methods.rigid.explanation import Explanation

REACH = 4.0  # Metres that a body may travel beyond the ego motion: 144 km/h at 10 scans a second.
_TRAVEL_STIFFNESS = 0.3  # Per square metre. Of two motions that fit alike, the shorter wins.
_SEARCH_BLURS = np.repeat([0.3, 0.2, 0.1, 0.05, 0.0], 2)
_POLISH_BLURS = np.repeat([0.05, 0.0], [2, 6])


class _Freedom(NamedTuple):
    """How far a body is expected to depart from the background. Tilt and climb need a known vertical."""

    tilt: float  # Radians.
    turn: float
    climb: float  # Metres.

    def stiffness(self, up: Float[np.ndarray, "3"] | None) -> Float[np.ndarray, "6 6"]:
        stiffness = np.diag(np.repeat([self.turn**-2, _TRAVEL_STIFFNESS], 3))
        if up is not None:
            stiffness[:3, :3] += (np.eye(3) - np.outer(up, up)) / self.tilt**2
            stiffness[3:, 3:] += np.outer(up, up) / self.climb**2
        return stiffness / 2


_TUMBLING, _SEARCHING, _DRIVING = (
    _Freedom(np.inf, 0.1, np.inf),
    _Freedom(0.03, 0.1, 0.2),
    _Freedom(0.01, 0.03, 0.03),
)


def search_motion(scene: Explanation, rows: Rows) -> RigidTransform:
    """The worst-explained cells vote among the target cells that nothing else explains."""
    current = scene.motions[np.bincount(scene.labels[rows]).argmax()]
    worst = rows[draw(scene.costs[rows] ** 2 + 1e-3, 48)[0]]
    voters = move_surfels(scene.source.surfels[worst], scene.background.matrix)
    near = rows_around(scene.target.tree, centres(voters), REACH)
    unclaimed = near[(scene.rivals(rows, near) > 0.5) & scene.pair.target.free[near]]
    shifts = hough_votes(voters, scene.target.surfels[spread(unclaimed, 2000)], REACH, 3)
    starts = [current, *map(scene.background.shifted, shifts)]
    return _fit(scene, rows, starts, _SEARCH_BLURS, 96, _SEARCHING)[0]


def polish_motion(scene: Explanation, rows: Rows, motion: RigidTransform, most: int) -> RigidTransform:
    """Fits at most `most` cells. A body stays level and barely turns unless the evidence says otherwise."""
    tumbling, tumbling_cost = _fit(scene, rows, [motion], _POLISH_BLURS, most, _TUMBLING)
    # The errors of a large body's cells are not independent, so the prior tightens with their number.
    tight = _Freedom(*np.multiply(_DRIVING, np.sqrt(100 / (100 + len(rows)))))
    driving, driving_cost = _fit(scene, rows, [motion], _POLISH_BLURS, most, tight)
    margin = (3 + 0.08 * len(rows)) * (0.2 if scene.pair.source.up is None else 1)
    return driving if driving_cost < tumbling_cost + margin else tumbling


def _fit(
    scene: Explanation,
    rows: Rows,
    starts: list[RigidTransform],
    blurs: Float[np.ndarray, "steps"],
    most: int,
    freedom: _Freedom,
) -> tuple[RigidTransform, float]:
    """The best of the motions that the starts lead to, and its cost."""
    target, body, sample = scene.target, scene.source.surfels[rows], scene.source.surfels[spread(rows, most)]
    tree, weights = build_tree(centres(body)), np.full(len(sample), len(rows) / len(sample))
    stiffness = freedom.stiffness(scene.pair.source.up)
    fits = []
    for start in starts:
        near = rows_around(target.tree, start.apply(tree.points), 0.3 + blurs[0])
        rivals = scene.rivals(rows, near)
        unclaimed = np.flatnonzero((rivals > 0.3) & scene.pair.target.free[near])
        picked = spread(unclaimed, most)
        shares = np.full(len(picked), len(unclaimed) / max(len(picked), 1))
        matrix, cost, saving = align(
            *(sample, weights, target.surfels, target.tree),
            *(target.surfels[near[picked]], shares, rivals[picked], body, tree),
            *(start.matrix, scene.background.matrix, stiffness, blurs),
        )
        # A fragment must not win by landing on something larger than itself.
        fits.append((RigidTransform(matrix), cost - min(saving, 0.8 * len(rows))))
    return min(fits, key=lambda fit: fit[1])
