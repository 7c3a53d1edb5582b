"""What the other scans of a log say of a moving object: where it was, and whether it ever left a place."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.alignment import align
from spflow_jax.geometry.kdtree import build_tree, rows_around
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.surfels import centres, match, move_surfels
from spflow_jax.geometry.voxels import spread
from spflow_jax.methods.rigid.motions import DRIVING
from spflow_jax.methods.rigid.scene import Scene

_SCALES = np.repeat([0.2, 0.1, 0.03], 2)
_ACCELERATION = 2.0  # Metres a second squared, typically.


class Testimony(NamedTuple):
    """Shares are of the object's surfels."""

    motion: RigidTransform  # From source to target, on the path that all scans agree on.
    gain: float  # How much better the further scans fit the moving object than a static one, as a share.
    vacated: float  # The share whose place, at the source's time or another, was seen empty.
    refuted: float  # The share that scans saw through where the motion puts it.
    observed: float  # The share for which free space could have told.


def hear_witnesses(scene: Scene, rows: Rows, motion: RigidTransform) -> Testimony:
    """Follows the source `rows` through the witnesses, nearest in time first, on a path of even acceleration."""
    source = scene.source
    body = source.surface.surfels[rows]
    picked = spread(np.arange(len(rows)), 64)
    sample, tree = body[picked], build_tree(centres(body))
    points, middle = centres(sample), body[:, :3].mean(axis=0)
    own = scene.ego.inverse() @ motion
    weights = np.full(len(sample), len(rows) / len(sample))
    noise = 0.01 + 0.2 / np.sqrt(len(rows))
    seconds, places, trust = [0.0], [np.zeros(3)], [1.0]
    vacated, observed = scene.vacated[rows[picked]], np.zeros(len(sample), bool)
    gains, refuted = [], []
    for scan, when, ego in scene.witnesses:
        if len(seconds) == 1:
            found = motion
        else:
            start = ego.shifted(ego.rotation @ _path(seconds, places, trust, noise, when))
            near = rows_around(scan.surface.tree, start.apply(points), 0.3)
            near = spread(near[scan.non_ground[near]], 64)
            stiffness = DRIVING.stiffness(scan.up, abs(when))
            stiffness[3:, 3:] += np.eye(3) / (0.1 + abs(when)) ** 2
            matrix = align(
                *(sample, weights, scan.surface.surfels, scan.surface.tree),
                *(scan.surface.surfels[near], np.full(len(near), weights[0]), np.ones(len(near)), body, tree),
                *(start.matrix, start.matrix, stiffness, _SCALES),
            )[0]
            found = RigidTransform(matrix)
        moving, static = (
            match(move_surfels(sample, each.matrix), scan.surface.surfels, scan.surface.tree, 0.02)[0]
            for each in (found, ego)
        )
        travel = ego.inverse() @ found
        vacated |= source.saw_through(points, travel) & (moving < 0.5)
        observed |= np.isfinite(scan.clearance(points, ego))
        refuted.append(scan.saw_through(points, found).mean())
        gains.append((static - moving).mean())
        seconds.append(when)
        places.append(travel.flow(middle))
        trust.append(max(1 - moving.mean() / 0.6, 0.01))
    trust[0] = max(trust[1:])
    shift = _path(seconds, places, trust, noise, scene.dt) - _path(seconds, places, trust, noise, 0.0)
    smooth = scene.ego @ own.shifted(shift - places[1])
    gain = np.mean(gains[1:]) if gains[1:] else np.nan
    return Testimony(smooth, float(gain), vacated.mean(), float(np.mean(refuted)), observed.mean())


def _path(
    seconds: list[float], places: list[Float[np.ndarray, "3"]], trust: list[float], noise: float, when: float
) -> Float[np.ndarray, "3"]:
    """The place at `when` on the parabola through the `places`, which are `noise` metres off at full trust."""
    powers = np.vander(seconds, 3) * (0.5, 1, 1)
    weighted = powers.T * np.square(trust) / (noise * (1 + 2 * np.abs(seconds))) ** 2
    terms = np.linalg.solve(weighted @ powers + np.diag([_ACCELERATION**-2, 1e-9, 0]), weighted @ places)
    return np.array([when**2 / 2, when, 1]) @ terms
