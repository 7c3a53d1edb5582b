"""What the other scans of a log say of a moving object: where it was, and whether it ever left a place."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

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
    gain: float  # How much better the further scans fit it moving than static, for each surfel. NaN if none.
    vacated: float  # The share whose place, at the source's time or another, was seen empty.
    refuted: float  # The share that scans saw through where the motion puts it.


class _Path:
    """The parabola through an object's places in time, which are `noise` metres off at full trust."""

    def __init__(self, noise: float) -> None:
        self._noise, self._system = noise, np.zeros((3, 6))
        self._system[0, 0], self._system[1, 1] = _ACCELERATION**-2, 1e-9

    def add(self, when: float, place: Float[np.ndarray, "3"], trust: float) -> None:
        row = np.array([when**2 / 2, when, 1, *place])
        self._system += row[:3, None] * row * (trust / (self._noise * (1 + 2 * abs(when)))) ** 2

    def travel(self, when: float) -> Float[np.ndarray, "3"]:
        """From the source's time to `when`."""
        acceleration, velocity, _ = np.linalg.solve(self._system[:, :3], self._system[:, 3:])
        return np.asarray(when * (velocity + acceleration * (when / 2)))


def hear_witnesses(body: Body, motion: RigidTransform) -> Testimony:
    """Follows a body with this motion to the target through the other witnesses, nearest in time first."""
    scene, picked = body.scene, spread(np.arange(len(body.rows)), 48)
    sample, vacated = body.surfels[picked], scene.vacated[body.rows[picked]]
    points = centres(sample)
    middle, path = points.sum(axis=0) / len(points), _Path(0.01 + 0.2 / len(body.rows) ** 0.5)
    gains, refuted = list[float](), 0
    for scan, when, ego in scene.witnesses:
        found = motion
        if gains:
            start = ego.shifted(ego.rotation @ path.travel(when))
            stiffness = DRIVING.stiffness(scan.up, abs(when)) + _SHIFTS / (0.1 + abs(when)) ** 2
            found = body.fit(scan, start, start, stiffness, _SCALES, 32)[0]
        moving, static = (
            match(move_surfels(sample, each.matrix), scan.surface.surfels, scan.surface.tree, 0.02)[0]
            for each in (found, ego)
        )
        own, cost = ego.inverse() @ found, moving.sum() / len(sample)
        vacated |= scene.source.saw_through(points, own) & (moving < 0.5)
        refuted += np.count_nonzero(scan.saw_through(points, found))
        trust = max(1 - cost / 0.6, 0.01)
        if not gains:
            path.add(0.0, np.zeros(3), trust)
        path.add(when, own.apply(middle) - middle, trust)
        gains.append(static.sum() / len(sample) - cost)
    smooth = motion.shifted(scene.ego.apply(middle + path.travel(scene.dt)) - motion.apply(middle))
    gain = sum(gains[1:]) / len(gains[1:]) if gains[1:] else np.nan
    return Testimony(
        smooth, gain, np.count_nonzero(vacated) / len(sample), refuted / len(sample) / len(gains)
    )
