"""A tile, and what SweepFlow measures in it. Each feature is a length or an angle, whatever the heading."""

from functools import reduce
from operator import add
from typing import NamedTuple

import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from spflow_jax.geometry.pillars import Pillars
from spflow_jax.models.sweep_flow import matching
from spflow_jax.types import HostOrDevice

_FAR = 100.0  # Metres. Where padding is put, so that nothing matches it.
_OUTLIER = 0.002  # The weight of no correspondence, which is that of a source pillar 0.85 m away.
_LINKS = (0.85, 1.5)  # Metres between the centres of linked pillars.


class Tile(NamedTuple):
    """One scan's part of a tile. Both scans are in one levelled frame, with the ego motion taken out.

    `sensor` is where this scan was taken from, seen from above, and `time` is when, in seconds.
    """

    pillars: Pillars
    sensor: Float[HostOrDevice, "*batch 2"]
    time: Float[HostOrDevice, "*batch"]


def length(vectors: HostOrDevice) -> Array:
    """Along the last axis, with a gradient at zero. XLA's reductions are slow over so few entries."""
    return jnp.sqrt(sum(vectors[..., axis] ** 2 for axis in range(vectors.shape[-1])) + 1e-8)


def dot(first: Array, second: Array) -> Array:
    """Along the last axis. A horizontal vector may leave out its z."""
    axes = range(min(first.shape[-1], second.shape[-1]))
    return reduce(add, (first[..., axis] * second[..., axis] for axis in axes))


def soft(value: Array, scale: float) -> Array:
    """From lengths of any size to between -1 and 1, with half way at `scale`."""
    return value / (jnp.abs(value) + scale)


def stacked(*columns: Array | float) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*columns), axis=-1)


def along(moments: Float[Array, "*rows 3"], direction: Float[Array, "*rows 2"]) -> Float[Array, "*rows"]:
    """The quadratic form of xx, xy and yy."""
    x, y = direction[..., 0], direction[..., 1]
    return moments[..., 0] * x * x + 2 * moments[..., 1] * x * y + moments[..., 2] * y * y


def _moments(pillars: Pillars) -> Float[Array, "p 3"]:
    """The count of each pillar's points, and the sums of their x and y."""
    x, y = (pillars.points[:, 0, :2] + pillars.centroids).T
    return pillars.counts.sum(axis=1, keepdims=True) * stacked(1.0, x, y)


class TileGeometry:
    """A tile about its own middle, and the geometry that every layer shares."""

    def __init__(self, source: Tile, target: Tile) -> None:
        middle = source.pillars.points[0, 0]
        self.source, self.target = (
            t.pillars._replace(points=t.pillars.points - middle) for t in (source, target)
        )
        self.dt, self.travel = target.time - source.time, target.sensor - source.sensor
        self.real = (self.source.counts > 0).astype(jnp.float32)
        self.sizes = self.real.sum(axis=1)
        self.present = jnp.minimum(self.sizes, 1)
        self.centres = self.mean(self.source.points)
        self.offsets = (self.source.points - self.centres[:, None])[..., :2]
        outward = self.centres[:, :2] + middle[:2] - source.sensor
        self.range = length(outward)
        self.ray = outward / self.range[:, None]

        seen = (self.target.counts > 0)[..., None]
        self.goals = jnp.where(seen, self.target.points, _FAR)
        total = (self.target.points * seen).sum(axis=1) / jnp.maximum(seen.sum(axis=1), 1)
        self.goal_centres = jnp.where(seen[:, 0], total, _FAR)
        fields = self.goals, self.target.normals, self.target.spreads, self.target.sight, self.target.misfit
        self.table = jnp.concatenate(fields, axis=-1).reshape(-1, 14)

        self.moments, self.goal_moments = map(_moments, (self.source, self.target))

        gaps = self.centres[:, None] - self.centres
        self.distance = length(gaps * jnp.array([1, 1, 0.4]))
        both = self.present[:, None] * self.present > 0
        self.links = [matching.linked((self.distance < gap) & both) for gap in _LINKS]

    def mean(self, values: Float[Array, "p s c"]) -> Float[Array, "p c"]:
        """Over each pillar's real samples."""
        return (values * self.real[..., None]).sum(axis=1) / jnp.maximum(self.sizes, 1)[:, None]

    def flow(self, motions: Float[Array, "p 3"]) -> Float[Array, "p s 3"]:
        """Each sample's flow, when its pillar shifts in x and y and turns, along the ground."""
        dx, dy, turn = motions.T[..., None]
        dx, dy = dx - turn * self.offsets[..., 1], dy + turn * self.offsets[..., 0]
        return stacked(dx, dy, dx * self.source.slopes[:, :1] + dy * self.source.slopes[:, 1:])

    def match(self, motions: Float[Array, "p 3"]) -> tuple[Array, Array, Array, Array]:
        """For each moved sample: the flow to its partner, the partner's normal, its misfit, and features."""
        moved = self.source.points + self.flow(motions)
        pillars = matching.candidates(self.centres + motions * jnp.array([1, 1, 0]), self.goal_centres)
        partner = self.table.at[matching.nearest_samples(moved, self.goals, pillars)].get(mode="clip")
        place, normals, spreads, evidence = jnp.split(partner, [3, 6, 9], axis=-1)
        gap = jnp.clip(place - moved, -2, 2)
        across, own_across = dot(gap, normals), dot(gap, self.source.normals)
        distance, facing = length(gap), dot(normals, self.ray[:, None])
        misfit = soft(across**2 + own_across**2 + 0.05 * distance**2, 0.01)
        features = stacked(
            *(
                misfit,
                soft(jnp.abs(across), 0.05),
                soft(jnp.abs(own_across), 0.05),
                soft(across * facing, 0.1),
            ),
            *(soft(length(gap[..., :2]), 0.15), soft(jnp.abs(gap[..., 2]), 0.15), soft(distance, 0.6)),
            *(jnp.abs(dot(normals, self.source.normals)), jnp.abs(normals[..., 2])),
            *(soft(spreads[..., 0], 0.03), soft(spreads[..., 1], 0.1), *jnp.moveaxis(evidence, -1, 0)),
        )
        return moved + gap - self.source.points, normals, misfit, 3 * features - 1

    def drift(
        self, motions: Float[Array, "p 3"], affinity: Float[Array, "p p"]
    ) -> tuple[Float[Array, "p 2"], Float[Array, "p c"]]:
        """From the centroid of each pillar's group to that of the pillars where it lands; and features.

        A walker changes shape and has few samples to match, but its centroid counts every point.
        """
        landed = self.centres + motions * jnp.array([1, 1, 0])
        x, y, z = (self.goal_centres[:, axis] - landed[:, axis, None] for axis in range(3))
        shares = self.present[:, None] / (1 + (x * x + y * y + 0.1 * z * z) / 0.2) ** 4
        shares /= shares.sum(axis=0) + _OUTLIER
        assigned = jnp.matmul(shares, self.goal_moments, precision="highest")
        # Where nothing corresponds, the drift is the motion.
        moved = self.moments + jnp.pad(self.moments[:, :1] * motions[:, :2], ((0, 0), (1, 0)))
        sums = jnp.matmul(affinity, jnp.hstack([self.moments, assigned + 0.01 * moved]), precision="highest")
        (before, start), (after, end) = (
            (part[:, 0], part[:, 1:] / (part[:, :1] + 1e-6)) for part in jnp.hsplit(sums, 2)
        )
        drift = jnp.clip(end - start - motions[:, :2], -0.5, 0.5) + motions[:, :2]
        miss = length(drift - motions[:, :2])
        features = stacked(
            *(soft(miss, 0.05), soft(miss, 1) / (soft(miss, 1) + soft(length(motions[:, :2]), 1))),
            *(soft(length(drift) / self.dt, 1), soft(jnp.abs(dot(drift, self.ray)) / self.dt, 1)),
            *(soft(jnp.abs(after - before) / (after + before + 1), 0.1), soft(before, 60)),
        )
        return drift, stop_gradient(3 * features - 1)

    def appearance(self) -> Float[Array, "p s c"]:
        """Features of each source sample that need no match."""
        source = self.source
        features = stacked(
            *(
                source.heights / 2,
                soft(source.heights, 0.4),
                soft(source.counts - 1, 4),
                soft(self.range, 20)[:, None],
            ),
            *(jnp.abs(source.normals[..., 2]), jnp.abs(dot(source.normals, self.ray[:, None]))),
            *(soft(source.spreads[..., axis], scale) for axis, scale in enumerate((0.03, 0.1, 0.2))),
            *jnp.moveaxis(source.sight, -1, 0),
            *jnp.moveaxis(source.misfit, -1, 0),
            *(
                self.sizes[:, None] / 8,
                soft(length(self.offsets), 0.15),
                soft(self.dt, 0.1),
                soft(length(self.travel), 0.5),
            ),
        )
        return 3 * features - 1
