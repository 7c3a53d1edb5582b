"""What the other scans of a log say of a moving object: where it was, and whether it ever left a place."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.alignment import eliminate
from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.surfels import centres, match, move_surfels
from spflow_jax.geometry.voxels import spread
from spflow_jax.methods.rigid.motions import DRIVING, Body

_SCALES = np.repeat([0.2, 0.1, 0.03], 2)
_ACCELERATION = 2.0  # Metres a second squared, typically.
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
    path, gains, refuted = np.zeros((len(scene.witnesses) + 1, 5)), list[float](), 0
    for slot, (scan, when, ego) in enumerate(scene.witnesses):
        found, surface = motion, scan.surface
        if slot:
            start = ego.shifted(ego.rotation @ _travel(path, when))
            stiffness = DRIVING.stiffness(scan.up, abs(when)) + _SHIFTS / (0.1 + abs(when)) ** 2
            found = body.fit(scan, start, start, stiffness, _SCALES, 32)[0]
        moving = match(move_surfels(sample, found.matrix), surface.surfels, surface.tree, 0.02)[0]
        own, cost = ego.inverse() @ found, moving.sum() / len(sample)
        if not vacated.all():
            vacated |= scene.source.saw_through(points, own) & (moving < 0.5)
        refuted += int(np.count_nonzero(scan.saw_through(points, found)))
        trust = max(1 - cost / 0.6, 0.01) / noise
        path[slot] = when, *(own.apply(middle) - middle), (trust / (1 + 2 * abs(when))) ** 2
        if slot:
            static = match(move_surfels(sample, ego.matrix), surface.surfels, surface.tree, 0.02)[0]
            gains.append(static.sum() / len(sample) - cost)
        else:  # The source's own place is as sure as the target's.
            path[-1, 4] = trust**2
    smooth = motion.shifted(scene.ego.apply(middle + _travel(path, scene.dt)) - motion.apply(middle))
    gain, heard = sum(gains) / max(len(gains), 1), len(sample) * len(scene.witnesses)
    return Testimony(smooth, gain, np.count_nonzero(vacated) / len(sample), refuted / heard)
