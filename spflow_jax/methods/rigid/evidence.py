"""Whether a proposed object really moves."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.geometry.segments import links_of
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
    height: float


def gather_evidence(scene: Scene, move: Move, potts: Float[np.ndarray, "links"]) -> Evidence:
    """The evidence for a move, given the Potts weights of the source's graph."""
    source, rows = scene.source, move.rows
    points = source.surface.points[rows]
    still = scene.ego.apply(points)
    own = move.landed[:, :3] - still
    travel = np.sqrt(np.square(own).sum() / len(rows))
    through = np.abs((move.landed[:, 3:6] * own).sum(axis=1))
    links = links_of(source.graph, rows)
    heights = points @ source.upright.rotation[2]
    return Evidence(
        size=len(rows),
        gains=move.gains,
        speed=travel / scene.dt,
        cost=move.costs.sum() / len(rows),
        border=potts[links][~scene.marked(rows)[source.graph.ends[links]]].sum(),
        vague=np.count_nonzero(source.surface.vague[rows]) / len(rows),
        facing=np.count_nonzero(through > travel / 2) / len(rows),
        unseen=np.count_nonzero(scene.target.excludes(still)) / len(rows),
        hidden=np.count_nonzero(scene.target.clearance(still) < -1 - travel) / len(rows),
        height=heights.max() - heights.min(),
    )


def is_believable(scene: Scene, seen: Evidence, said: Testimony, label_cost: float) -> bool:
    n, (less, more) = seen.size, sorted(seen.gains)
    price = (
        label_cost
        + 0.2 * seen.speed
        + n * (0.03 + 0.004 * seen.speed + 0.3 * seen.vague + 0.15 * seen.unseen)
        + 0.5 * seen.border
    )
    fits = less + more > 2 * price and less > max(price / 2, 0.3 * more * (said.vacated < 0.3))
    if scene.is_blind or np.isnan(said.gain):
        shows = seen.facing > 0.2 or (
            seen.facing > 0.08 and less > 0.15 * n and seen.hidden < 0.15 and seen.vague < 0.3
        )
        return fits and (
            not scene.on_wheels
            or said.refuted < 0.03 + 0.5 * said.vacated
            and seen.height > 0.15
            and (said.vacated > 0.1 or (seen.cost < 0.25 and shows and seen.border < 0.08 * n))
        )
    left = (said.vacated > 0.1 and said.vacated * n >= 2) or (fits and said.gain > 0.2 and seen.facing > 0.3)
    return (
        left
        and said.refuted < 0.1
        and said.gain > 0.1 + 0.2 * seen.vague
        and seen.cost < 0.4
        and seen.border < 0.1 * n
        and seen.height > 0.15
    )
