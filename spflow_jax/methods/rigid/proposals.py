"""From a segment to a possible object: its motion, the surfels that follow, and what other scans say."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.matrices import length
from spflow_jax.geometry.rigid import Points, RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.methods.rigid.candidates import FEWEST_SURFELS
from spflow_jax.methods.rigid.evidence import is_promising
from spflow_jax.methods.rigid.labelling import Labeller
from spflow_jax.methods.rigid.motions import polish, search_motion
from spflow_jax.methods.rigid.testimony import Testimony, hear_witnesses

FRAGMENT = 40  # Surfels. A smaller segment may be a part of a vehicle nearby.
_SPEED_CHANGE = 0.7  # Metres a second from one pair to the next.


class Proposal(NamedTuple):
    rows: Rows
    motion: RigidTransform  # By the pair alone.
    said: Testimony
    is_expected: bool  # A track foretold about this motion.


def propose(
    labeller: Labeller, rows: Rows, expected: Points, reach: float, rivals: Float[np.ndarray, "surfels"]
) -> Proposal | None:
    """The object that a segment leads to, if it stands a chance. This leaves the scene as it is.

    Tracks give the `expected` velocities, and `rivals` is the size of the segment that each surfel is
    proposed in. Objects travel up to `reach` metres.
    """
    scene, fit = labeller.scene, labeller.scene.fit
    body, current = scene.body(rows), scene.motions[np.bincount(scene.labels[rows]).argmax()]
    matrix, saved = search_motion(body, scene.sights, fit, current.matrix, expected, reach)
    is_heard = scene.on_wheels and not scene.is_lone
    if not is_heard and saved < labeller.config.label_cost / 2 and scene.vacated[rows].mean() < 0.3:
        return None
    if is_heard and not len(expected):  # Most of these are static, and need no graph cut.
        said = hear_witnesses(body, scene.sights, fit, matrix)
        if not is_promising(said, False):
            return None
        matrix = said.motion
    motion = RigidTransform(matrix)
    if len(rows) > 10 * FRAGMENT:  # Over a long flank, a rough motion loses more than its ends gain.
        motion = polish(body, scene.target_sight, fit, motion, 160)
    # A neighbour of like size that has its own proposal is another vehicle, even at the same speed.
    allowed = rivals < max(len(rows) / 4, FRAGMENT)
    allowed[rows] = True
    rows = labeller.followers(rows, motion, len(scene.motions), allowed & scene.source.non_ground)
    if len(rows) < FEWEST_SURFELS:
        return None
    body = scene.body(rows)
    # A vehicle's speed rests on the few surfels at its ends. What tumbles is fitted again later.
    motion = polish(body, scene.target_sight, fit, motion, 400 if scene.on_wheels else 160)
    said = hear_witnesses(body, scene.sights, fit, motion.matrix)
    speed = length(said.velocity)
    is_expected = any(length(said.velocity - each) < _SPEED_CHANGE + speed / 4 for each in expected)
    if speed * scene.dt > 1.1 * reach or (is_heard and not is_promising(said, is_expected)):
        return None
    return Proposal(rows, motion, said, is_expected)
