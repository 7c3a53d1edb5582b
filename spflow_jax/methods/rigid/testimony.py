"""What the other scans of a log say of a moving object: where it was, and whether it ever left a place."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.alignment import eliminate
from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import rows_around
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.surfels import Surfels, centres, match, move_surfels
from spflow_jax.geometry.voting import hough_votes
from spflow_jax.geometry.voxels import spread
from spflow_jax.methods.rigid.motions import DRIVING, Body
from spflow_jax.methods.rigid.scan import Scan
from spflow_jax.methods.rigid.scene import UNSEEN_COST, Witness

_SCALES = np.repeat([0.2, 0.1, 0.03], 2)
_ACCELERATION = 2.0  # Metres a second squared, typically.
_WALKING = 2.5  # Metres a second, at most.
_SHIFTS = np.diag(np.repeat([0.0, 1.0], 3))


class Testimony(NamedTuple):
    """Shares are of the object's surfels."""

    motion: RigidTransform  # From source to target, on the path that all scans agree on.
    gain: float  # How much better the further scans fit it moving than static, for each surfel.
    vacated: float  # The share whose place, at the source's time or another, was seen empty.
    refuted: float  # The share that scans saw through where the motion puts it.


@kernel
def _travel(path: Float[np.ndarray, "places 5"], when: float) -> Float[np.ndarray, "3"]:
    """The way from time 0 to `when` on the parabola through a path's rows: time, place and weight."""
    system = np.zeros((3, 6))
    system[0, 0], system[1, 1] = _ACCELERATION**-2, 1e-9
    for i in range(len(path)):
        row = (path[i, 0] ** 2 / 2, path[i, 0], 1.0, path[i, 1], path[i, 2], path[i, 3])
        for a in range(3):
            for b in range(6):
                system[a, b] += row[a] * row[b] * path[i, 4]
    eliminate(system)
    way = np.empty(3)
    for a in range(3):
        way[a] = when * (system[1, 3 + a] + system[0, 3 + a] * when / 2)
    return way


def hear_witnesses(body: Body, motion: RigidTransform) -> Testimony:
    """Follows a body with this motion to the target through the other witnesses, nearest in time first."""
    scene, picked = body.scene, spread(np.arange(len(body.rows)), 48)
    sample, vacated = body.surfels[picked], scene.vacated[body.rows[picked]]
    points = centres(sample)
    middle, noise = points.sum(axis=0) / len(points), 0.01 + 0.2 / len(body.rows) ** 0.5
    path, gains, refuted = np.zeros((len(scene.witnesses) + 1, 5)), np.zeros((len(scene.witnesses), 2)), 0
    for slot, (scan, when, ego) in enumerate(scene.witnesses):
        found = motion
        if slot:
            found, moving = _follow(body, sample, scene.witnesses[slot], _travel(path, when))
        else:
            moving = _costs(sample, scan, motion)
        own, cost = ego.inverse() @ found, moving.sum() / len(sample)
        if not vacated.all():
            vacated |= scene.source.saw_through(points, own) & (moving < 0.5)
        refuted += int(np.count_nonzero(scan.saw_through(points, found)))
        trust = max(1 - cost / 0.6, 0.01) / noise
        path[slot] = when, *(own.apply(middle) - middle), (trust / (1 + 2 * abs(when))) ** 2
        if slot:
            # A scan that could not see a place says little against the body's being there.
            static, moving = (
                np.where(scan.clearance(points, each) > -0.5, costs, np.minimum(costs, UNSEEN_COST))
                for each, costs in ((ego, _costs(sample, scan, ego)), (found, moving))
            )
            gains[slot] = (static - moving).sum() / len(sample), abs(when)
        else:  # The source's own place is as sure as the target's.
            path[-1, 4] = trust**2
    smooth = motion.shifted(scene.ego.apply(middle + _travel(path, scene.dt)) - motion.apply(middle))
    # The further off in time a scan is, the better it tells slow from static.
    gain, heard = gains[:, 0] @ gains[:, 1] / (gains[:, 1].sum() + 1e-9), len(sample) * len(scene.witnesses)
    return Testimony(smooth, float(gain), np.count_nonzero(vacated) / len(sample), refuted / heard)


def _follow(
    body: Body, sample: Surfels, witness: Witness, travel: Float[np.ndarray, "3"]
) -> tuple[RigidTransform, Float[np.ndarray, "sample"]]:
    """The body's motion to a witness, given about how far it travels by then, and its sample's costs."""
    scan, when, ego = witness
    stiffness = DRIVING.stiffness(scan.up, abs(when)) + _SHIFTS / (0.1 + abs(when)) ** 2

    def fit(shift: Float[np.ndarray, "3"]) -> tuple[RigidTransform, Float[np.ndarray, "sample"]]:
        motion = body.fit(scan, ego.shifted(shift), ego.shifted(shift), stiffness, _SCALES, 32)[0]
        return motion, _costs(sample, scan, motion)

    fits, reach = [fit(ego.rotation @ travel)], _WALKING * abs(when)
    if abs(when) > 0.25 and travel @ travel < reach**2 and fits[0][1].sum() > 0.1 * len(sample):
        # A walker's step is lost in the spacing of the rays. So look for what stands where nothing stood.
        voters = move_surfels(sample, ego.matrix)
        near = rows_around(scan.surface.tree, centres(voters), reach)
        near = near[scan.non_ground[near]]
        arrivals = scan.surface.surfels[
            near[body.scene.source.saw_through(scan.surface.points[near], ego.inverse())]
        ]
        voters, arrivals = (move_surfels(each, scan.upright.matrix) for each in (voters, arrivals))
        shifts = hough_votes(voters, arrivals, reach * np.array([1, 1, 0.2]), 0.2, 1)
        fits += map(fit, shifts @ scan.upright.rotation)
    return min(fits, key=lambda found: found[1].sum())


def _costs(sample: Surfels, scan: Scan, motion: RigidTransform) -> Float[np.ndarray, "sample"]:
    return match(move_surfels(sample, motion.matrix), scan.surface.surfels, scan.surface.tree, 0.02)[0]
