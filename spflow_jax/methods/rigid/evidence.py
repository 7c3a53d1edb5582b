"""Whether a proposed object really moves."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.outline import is_outside
from spflow_jax.geometry.segments import border_weight
from spflow_jax.methods.rigid.scene import Move, Scene
from spflow_jax.methods.rigid.testimony import Testimony


class Evidence(NamedTuple):
    """What a move's surfels show in the pair itself. Shares are of those surfels."""

    size: int
    gains: tuple[float, float]  # In the source and in the target.
    speed: float
    cost: float  # The mean, after the move.
    border: float  # The Potts weight of the links that it cuts.
    vague: float  # The share on scan lines, which travel with the sensor.
    facing: float  # The share that moves through its own plane, not along it.
    unseen: float  # The share that would leave the view if it stood still.
    hidden: float  # The share that something else would hide from the target if it stood still.
    ends: int  # The surfels in plain view that only this motion explains.
    distance: float  # From the sensor.
    height: float
    width: float
    top: float  # Above the ground.
    expected: bool  # A track foretold about this motion.


def gather_evidence(scene: Scene, move: Move, potts: Float[np.ndarray, "links"], expected: bool) -> Evidence:
    """The evidence for a move, given the Potts weights of the source's graph."""
    source, rows = scene.source, move.rows
    points = source.surface.points[rows]
    still = scene.ego.apply(points)
    own = move.landed[:, :3] - still
    travel = np.sqrt(np.square(own).sum() / len(rows))
    through = np.abs((move.landed[:, 3:6] * own).sum(axis=1))
    along, across, height = np.ptp(source.upright.rotation @ points.T, axis=1)
    # What comes nearer hides its own former place, which is not being hidden by something else.
    sight = still.sum(axis=0) / len(rows) - scene.target.sensor
    nearer = max(-own.sum(axis=0) @ sight / (len(rows) * np.linalg.norm(sight) + 1e-9), 0.0)
    unseen, hidden = is_outside(scene.target.outline, still), scene.target.clearance(still) < -1 - nearer
    return Evidence(
        size=len(rows),
        gains=move.gains,
        speed=travel / scene.dt,
        cost=move.costs.sum() / len(rows),
        border=border_weight(source.graph, potts, rows, scene.marked(rows)),
        vague=np.count_nonzero(source.surface.vague[rows]) / len(rows),
        facing=np.count_nonzero(through > travel / 2) / len(rows),
        unseen=np.count_nonzero(unseen) / len(rows),
        hidden=np.count_nonzero(hidden) / len(rows),
        ends=int(np.count_nonzero((scene.costs[rows] - move.costs > 0.5) & ~unseen & ~hidden)),
        distance=float(np.linalg.norm(sight)),
        height=height,
        width=np.hypot(along, across),
        top=2.0 if scene.heights is None else scene.heights[rows].max(),
        expected=expected,
    )


def is_promising(said: Testimony, expected: bool) -> bool:
    """Whether a thing with this testimony might yet prove believable."""
    return _odds_over_time(said, expected) > -1.5


def is_believable(scene: Scene, seen: Evidence, said: Testimony, label_cost: float) -> bool:
    """Whether the object moves. Free space over several scans settles it; a lone pair needs a clear gain."""
    if not scene.on_wheels:
        return _pays(seen, said, label_cost)
    if scene.is_lone:
        # One scan line may be a ring on the ground, which travels with the sensor.
        if seen.height < 0.15 or said.refuted > 0.03 + min(0.5 * said.vacated, 0.1):
            return False
        shows = said.vacated > 0.1 + 0.3 * seen.hidden or (scene.repeats and _shows_in_its_shape(seen))
        return (shows and _pays(seen, said, label_cost)) or (scene.repeats and _shows_at_its_ends(seen))
    # Nearby, many surfels make a small gain sure.
    many = said.gain * min(seen.size / 20, 20) / (1 + (seen.distance / 20) ** 2)
    odds = _odds_over_time(said, seen.expected) + _odds_of_its_shape(seen) + many
    return odds > 1 - 0.125 * len(scene.witnesses)  # With fewer scans, more fits by chance.


def _odds_over_time(said: Testimony, expected: bool) -> float:
    """The log odds that a thing moves, by the further scans. What fits them by chance keeps to no path."""
    support = 4.5 * min(said.gain, 0.5) + 2.5 * (said.agreement + said.vacated - 1) + 3 * expected
    return support - 6 * said.refuted - 13 * min(said.wander, 1)


def _odds_of_its_shape(seen: Evidence) -> float:
    """Against a part of something larger, a small thing high up, and a single row or column of rays."""
    is_line, above = min(seen.height, seen.top / 2) < 0.15 or seen.width < 0.3, min(max(seen.top - 2, 0), 3)
    return -4 * seen.border / seen.size - 5 * above * 100 / (100 + seen.size) - 3 * is_line


def _pays(seen: Evidence, said: Testimony, label_cost: float) -> bool:
    """Whether both scans gain more than the label cost, which rises with each way of gaining by chance."""
    less, more = sorted(seen.gains)
    chance = 0.03 + 0.004 * seen.speed + 0.3 * seen.vague + 0.15 * seen.unseen
    cost = label_cost + 0.2 * seen.speed + chance * seen.size + 0.5 * seen.border
    # What comes into view or goes out of it gains in one scan only.
    return less + more > 2 * cost and less > max(cost / 2, 0.3 * more * (said.vacated < 0.3))


def _shows_in_its_shape(seen: Evidence) -> bool:
    """Whether a whole, well-fitting thing moves through its own surface. A wall only slides along itself."""
    gain = sum(seen.gains) / 2 / seen.size
    is_whole = (
        seen.cost < 0.25 + 0.1 * gain and seen.border < 0.12 * seen.size and gain > 0.07 and seen.hidden < 0.6
    )
    is_clear = min(seen.gains) > 0.15 * seen.size and seen.hidden < 0.15 and seen.vague < 0.3
    # A pole that only one column of rays meets is met at another place each time.
    return is_whole and seen.width > 0.3 and seen.facing > (0.08 if is_clear else 0.2)


def _shows_at_its_ends(seen: Evidence) -> bool:
    """Whether the flank of a long vehicle slides along itself. A wall's ends only hide or leave the view."""
    has_ends = 25 + 0.01 * seen.size < seen.ends < 0.25 * seen.size and min(seen.gains) > 0.4 * seen.ends
    return has_ends and seen.border < 0.07 * seen.size and seen.hidden + seen.unseen < 0.1
