"""SweepFlow's layers that have weights. Each works on one tile, whose pillars have a `state` of features."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from spflow_jax.models.sweep_flow import matching
from spflow_jax.models.sweep_flow.tile import TileGeometry, along, dot, length, soft, stacked


class Encoder(nn.Module):
    """Features of each sample and each pillar, from their shape and from their match at rest."""

    width: int
    sample_width: int

    @nn.compact
    def __call__(self, tile: TileGeometry, at_rest: Float[Array, "p s c"]) -> tuple[Array, Array]:
        features = jnp.concatenate([tile.appearance(), at_rest], axis=-1)
        hidden, heights = nn.relu(nn.Dense(2 * self.sample_width)(features)), tile.source.heights
        pooled = jnp.hstack([tile.mean(hidden), stacked(heights.max(axis=1), heights.min(axis=1)) - 1])
        return nn.Dense(self.sample_width)(hidden), nn.Dense(self.width)(pooled)


class Group(NamedTuple):
    """Whom each pillar goes with, and their mass and horizontal scatter (xx, xy, yy)."""

    logits: Float[Array, "p p"]
    affinity: Float[Array, "p p"]
    mass: Float[Array, "p 1"]
    scatter: Float[Array, "p 3"]
    shape: Float[Array, "p c"]

    def mean(self, values: Float[Array, "p c"]) -> Float[Array, "p c"]:
        return self.affinity @ values / self.mass


class Grouping(nn.Module):
    """How likely each two pillars are to move together: attention, plus cues whose first gains are given."""

    @nn.compact
    def __call__(
        self, tile: TileGeometry, state: Float[Array, "p c"], motions: Float[Array, "p 3"] | None = None
    ) -> Group:
        cues: list[tuple[Array | float, float]] = [
            (1.0, -3.0),
            (tile.distance, -0.7),
            (tile.links[0], 4.0),
            (tile.links[1], 2.0),
        ]
        cues.append((1 - soft(tile.distance**2, 1), 2.0))
        if motions is not None:
            cues.append((soft(length(motions[:, None, :2] - motions[:, :2]), 0.4), -2.0))
        state = nn.LayerNorm()(state)
        query, key = jnp.split(nn.Dense(32)(state), 2, axis=-1)
        gains = nn.Dense(len(cues), kernel_init=nn.initializers.zeros)(state)
        logits = query @ key.T / 8 + sum(
            cue * (start + gains[:, i, None]) for i, (cue, start) in enumerate(cues)
        )
        affinity = nn.sigmoid(logits) * tile.present + 0.05 * jnp.eye(len(state))

        x, y, _ = tile.centres.T
        sums = jnp.matmul(
            stop_gradient(affinity), stacked(1.0, x, y, x * x, x * y, y * y), precision="highest"
        )
        mass, (mx, my, xx, xy, yy) = sums[:, 0], (sums[:, 1:] / sums[:, :1]).T
        xx, xy, yy = xx - mx * mx + 0.02, xy - mx * my, yy - my * my + 0.02
        half, skew = (xx + yy) / 2, length(stacked((xx - yy) / 2, xy))
        lengths = (
            jnp.sqrt(jnp.abs(value) + 1e-6)
            for value in (half + skew, half - skew, (x - mx) ** 2 + (y - my) ** 2)
        )
        shape = stacked(jnp.log(mass) / 2, *(3 * soft(side, 0.7) - 1 for side in lengths))
        scatter = stacked(xx, xy, yy) / (xx + yy)[:, None]
        return Group(logits, affinity, affinity.sum(axis=1, keepdims=True), scatter, shape)


class Update(nn.Module):
    """A residual step on each pillar's state, from its own news, its group's and the whole tile's."""

    @nn.compact
    def __call__(self, tile: TileGeometry, state: Array, group: Group, *news: Array) -> Array:
        width = state.shape[-1]
        own = jnp.concatenate([nn.LayerNorm()(state), *news, group.shape], axis=-1)
        message = nn.relu(nn.Dense(width)(own))
        everywhere = nn.Dense(2 * width, use_bias=False)(
            tile.present @ message / jnp.maximum(tile.present.sum(), 1)
        )
        hidden = nn.Dense(2 * width)(jnp.concatenate([own, group.mean(message)], axis=-1)) + everywhere
        return state + nn.Dense(width)(nn.relu(hidden))


class Voting(nn.Module):
    """Hough voting, in which a pillar counts its group's votes and adds a prior on speed and heading."""

    @nn.compact
    def __call__(self, tile: TileGeometry, state: Array, group: Group) -> tuple[Array, Array, Array]:
        """The logit of each shift, the motion at the peak, and features of the peak."""
        cell = matching.voting_cell(tile.dt)
        hits, new_hits = matching.votes(tile.source, tile.target, cell)
        gains = nn.Dense(7, kernel_init=nn.initializers.zeros)(nn.LayerNorm()(state))
        say, novelty, sharpness = (2 * nn.sigmoid(gains[:, i, None]) for i in range(3))
        voters = group.affinity * say.T
        turnout = voters @ tile.sizes[:, None] + 1
        shares = (voters / turnout) @ (hits + novelty * new_hits)

        steps = length(matching.SHIFTS)
        x, y = matching.SHIFTS.T / jnp.maximum(steps, 1)
        speed = steps * cell / tile.dt
        priors = jnp.stack([speed / 10, soft(speed, 2), soft(speed, 8), x * x, 2 * x * y, y * y])
        lengthwise = 3 * gains[:, 6:7] * (group.scatter - jnp.array([0.5, 0, 0.5]))
        beliefs = jnp.concatenate([3 * gains[:, 3:6] - 0.5, lengthwise], axis=1)
        logits = 6 * sharpness * jnp.log1p(turnout) * shares + beliefs @ priors

        peak, certainty = matching.peaks(stop_gradient(logits))
        shares = stop_gradient(shares)
        features = stacked(certainty, shares.max(axis=1), shares[:, len(steps) // 2])
        return logits, jnp.pad(cell * peak, ((0, 0), (0, 1))), 2 * features - 1


class Match(NamedTuple):
    """What `TileGeometry.match` gives, with features for each sample (`hidden`) and each pillar (`news`)."""

    goals: Float[Array, "p s 3"]
    normals: Float[Array, "p s 3"]
    misfit: Float[Array, "p s"]
    hidden: Float[Array, "p s c"]
    heading: Float[Array, "p 2"]
    drift: Float[Array, "p 2"]
    news: Float[Array, "p d"]


class Matching(nn.Module):
    """Features of each sample's match after `motions`, and their summary for its pillar."""

    @nn.compact
    def __call__(
        self, tile: TileGeometry, samples: Array, state: Array, group: Group, motions: Array, at_rest: Array
    ) -> Match:
        width = samples.shape[-1]
        goals, normals, misfit, features = tile.match(motions)
        speed = length(motions[:, :2])
        heading = motions[:, :2] / speed[:, None]
        gain = at_rest - misfit
        features = jnp.concatenate(
            [features, 3 * stacked(gain, jnp.abs(dot(normals, heading[:, None])))], axis=-1
        )
        context = nn.Dense(width, use_bias=False)(nn.LayerNorm()(state))[:, None]
        hidden = nn.relu(nn.Dense(width)(features) + samples + context)
        pace = stacked(
            soft(speed, 0.1),
            *(soft(speed / tile.dt, scale) for scale in (1, 8)),
            dot(heading, tile.ray),
            # Scan lines and shadows travel with the sensor.
            soft(length(motions[:, :2] - tile.travel), 0.2),
            jnp.abs(soft(dot(heading, tile.travel), 0.3)),
        )
        drift, agreement = tile.drift(motions, group.affinity)
        news = jnp.hstack([tile.mean(hidden), 5 * tile.mean(gain[..., None]), 3 * pace - 1, agreement])
        return Match(goals, normals, misfit, hidden, heading, drift, news)


class Fit(nn.Module):
    """One round of least squares, with learned weights for the matches, the drift and staying put."""

    @nn.compact
    def __call__(
        self, tile: TileGeometry, state: Array, group: Group, motions: Array, match: Match
    ) -> tuple[Array, Array]:
        trust = nn.Dense(2, kernel_init=nn.initializers.zeros)(match.hidden) + jnp.array([1.0, -2.0])
        weights = _positive(trust - 2 * match.misfit[..., None]) * tile.real[..., None]
        hidden = nn.relu(nn.Dense(32)(jnp.hstack([nn.LayerNorm()(state), match.news, group.shape])))
        hold, pull, stiffness = _positive(
            nn.Dense(3, kernel_init=nn.initializers.zeros)(group.mean(hidden))
        ).T
        hold, pull = 0.3 * hold[:, None], 4 * pull[:, None]
        anchors = (hold * motions[:, :2] + pull * match.drift) / (hold + pull)
        return matching.fit_motions(
            *(group.affinity, tile.offsets, tile.centres[:, :2]),
            *(match.goals, match.normals, tile.source.slopes, weights),
            *(anchors, jnp.hstack([hold + pull, 20 * stiffness[:, None]])),
        )


class Verdict(nn.Module):
    """The logit that each sample moves, from how well the motion fits and how settled it is; and a last
    correction to the motion, for what is known of speeds and of things that move along their length.
    """

    @nn.compact
    def __call__(
        self,
        tile: TileGeometry,
        state: Array,
        group: Group,
        motions: Array,
        match: Match,
        information: Array,
        last_step: Array,
    ) -> tuple[Float[Array, "p s"], Float[Array, "p 3"]]:
        support = jnp.log1p(jnp.abs(along(stop_gradient(information), match.heading))) / 2
        lengthwise = 2 * along(group.scatter, match.heading)
        dissent = length(motions[:, :2] - stop_gradient(group.mean(motions[:, :2])))
        doubts = stacked(support, lengthwise, 3 * soft(last_step, 0.03), 3 * soft(dissent, 0.05)) - 1
        state = Update()(tile, state, group, match.news, doubts)
        state, width = nn.LayerNorm()(Update()(tile, state, group)), match.hidden.shape[-1]
        detail = nn.relu(nn.Dense(width)(match.hidden) + nn.Dense(width)(state)[:, None])
        moving = nn.Dense(1)(state) + nn.Dense(1)(detail)[..., 0] - 2

        gains = jnp.tanh(group.mean(nn.Dense(3, kernel_init=nn.initializers.zeros)(state)) / 4)
        (x, y, turn), (xx, xy, yy) = motions.T, group.scatter.T
        stretched = stacked((xx - 0.5) * x + xy * y, xy * x + (yy - 0.5) * y, 0.0)
        scaled = stacked(gains[:, 0] * x, gains[:, 0] * y, gains[:, 1] * turn)
        return moving, motions + scaled + gains[:, 2:] * stretched


def _positive(logarithm: Array) -> Array:
    """An exponential that is bounded, so that least squares stay well conditioned."""
    return jnp.exp(4 * jnp.tanh(logarithm / 4))
