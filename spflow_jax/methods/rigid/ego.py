"""The ego motion: what takes the static scene from the source's frame to the target's."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.methods.rigid.ego_fit import FINAL_SCALES, SEARCH_SCALES, Ego, Sample, barring, voted_motions
from spflow_jax.methods.rigid.scan import VAGUE_WEIGHT, Scan
from spflow_jax.methods.rigid.scene import STATIC, Scene
from spflow_jax.methods.rigid.traffic import is_roadside_bare, is_traffic, lead_off_road, passing_roadside

__all__ = ["Ego", "find_ego", "refit_ego"]

_LEVEL_TURNS, _OTHER_TURNS = (0, 8, -8, 16, -16, 24, -24, 32, -32, 40, -40), (15, -15)  # Degrees.
_POOR_COST = 0.5
_CLEARLY_BETTER = 0.8
_STANDING = 0.1  # Metres.


def find_ego(
    source: Scan, target: Scan, reach: float, prior: Ego | None = None, guess: RigidTransform | None = None
) -> Ego:
    """The rigid motion that lays the most of the source on the target, up to `reach` metres away.

    A `prior`, from poses or from the pair before, stands unless another motion is clearly better, and fills
    the directions that the scans leave open. A `guess` is only one more place to start looking.
    """
    weights = [source.ego_weights, target.ego_weights]
    few = Sample(source, target, weights, 250)
    if prior is None:
        best = _search(source, target, few, reach, guess)
        if _travel(best) < _STANDING and (roadside := passing_roadside(source, target, reach)):
            best, weights = best._replace(motion=roadside[0]), roadside[1]
        elif _travel(best) < _STANDING and is_roadside_bare(source):
            best = best._replace(determined=False)
    else:
        best = few.fit(prior.motion, SEARCH_SCALES[4:])
        if best.cost > min(prior.cost / _CLEARLY_BETTER, _POOR_COST):
            found = _search(source, target, few, reach, guess)
            best = found if found.cost < _CLEARLY_BETTER * best.cost else best
        halts = _travel(best) < _travel(prior) / 4 - _STANDING
        if halts and is_traffic(source, target, best.motion, prior.motion):
            way = barring(prior.motion.translation[:, None] / _travel(prior))
            held = Sample(source, target, weights, 1000).fit(prior.motion, FINAL_SCALES, way)
            return held._replace(determined=prior.determined)
    many = Sample(source, target, weights, 1000)
    motion = many.fit(best.motion, FINAL_SCALES).motion
    stiffness = many.open_directions(motion)
    if stiffness.any() and prior is not None:
        return Ego(many.fit(prior.motion, FINAL_SCALES, stiffness).motion, best.cost, prior.determined)
    return Ego(motion, best.cost, best.determined and not stiffness.any())


def refit_ego(scene: Scene) -> None:
    """Fits the ego motion again to what belongs to no object, which needs no weights against traffic."""
    static, scans = np.append(scene.labels, STATIC) == STATIC, (scene.source, scene.target)
    weights = [
        rows * np.where(scan.surface.vague, VAGUE_WEIGHT, 1)
        for scan, rows in zip(scans, (static[:-1], static[scene.reverse]), strict=True)
    ]
    if all(map(np.any, weights)):
        sample = Sample(*scans, weights, 2000)
        scene.move_ego(sample.fit(scene.ego, np.zeros(6), sample.open_directions(scene.ego)).motion)


def _travel(ego: Ego) -> float:
    return float(np.linalg.norm(ego.motion.translation))


def _search(source: Scan, target: Scan, few: Sample, reach: float, guess: RigidTransform | None) -> Ego:
    weights, still = [source.ego_weights, target.ego_weights], RigidTransform.identity()
    starts = [still, *voted_motions(source, target, weights, still, reach, 3), *filter(None, [guess])]
    found, *others = sorted((few.fit(start, SEARCH_SCALES) for start in starts), key=lambda ego: ego.cost)
    for other in others:
        is_close = _CLEARLY_BETTER * other.cost < found.cost
        if is_close and lead_off_road(source, target, other.motion, found.motion) > 1:
            found = other
    if found.cost <= _POOR_COST:
        return found
    # The scans may be far from consecutive.
    voted = (voted_motions(source, target, weights, turn, 2.4 * reach, 1) for turn in _turns(source))
    wide = Sample(source, target, weights, 100).best([still, *(s for starts in voted for s in starts)])
    wide = few.best([wide.motion])
    return wide if wide.cost < _CLEARLY_BETTER * found.cost else found


def _turns(scan: Scan) -> Iterator[RigidTransform]:
    """A vehicle turns about the vertical; a camera in the hand, about anything."""
    axes, degrees = (np.eye(3), _OTHER_TURNS) if scan.up is None else (scan.up[None], _LEVEL_TURNS)
    pivot = np.zeros(3) if scan.view else np.median(scan.surface.points, axis=0)
    for angle in degrees:
        for rotation in Rotation.from_rotvec(axes * angle, degrees=True).as_matrix():
            yield RigidTransform.of(rotation, pivot - rotation @ pivot)
