"""The network. It learns which pillars move together, which matches to trust and whether a motion is real.

Pillars that go together pool their votes for a shift, then refine it by weighted least squares.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from spflow_jax.errors import SpflowError
from spflow_jax.geometry.pillars import SOURCE_PILLARS, TARGET_PILLARS, Pillars
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.protocol import build_network
from spflow_jax.models.sweep_flow.layers import (
    Encoder,
    Fit,
    Grouping,
    Match,
    Matching,
    Update,
    Verdict,
    Voting,
)
from spflow_jax.models.sweep_flow.tile import Tile, TileGeometry, length
from spflow_jax.types import HostOrDevice


class TileFlow(NamedTuple):
    """What the network finds for a tile's `p` source pillars of `s` samples. All but `rounds` are logits."""

    suspects: Float[Array, "*batch p"]  # That a pillar moves, from the first layers alone.
    moving: Float[Array, "*batch p s"]
    rounds: Float[Array, "*batch rounds p s 3"]  # A sample's own flow if it moves, after each round.
    shifts: Float[Array, "*batch p shifts"]  # Of `matching.SHIFTS`.
    affinities: Float[Array, "*batch 2 p p"]  # That two pillars move together, before and after the vote.


class SweepFlow(nn.Module):
    """The flow beyond the ego motion, in a batch of tiles.

    Attributes:
        width, sample_width: How many features a pillar and a sample have.
        rounds: Of matching and least squares, after the vote.
        threshold: The logit above which a sample moves.
        suspicion: The first layers' logit above which a pillar is worth the other layers, at prediction.
    """

    width: int = 48
    sample_width: int = 16
    rounds: int = 3
    threshold: float = 0.0
    suspicion: float = -2.0

    @nn.compact
    def __call__(
        self, source: Array, target: Array, training: bool = False, inputs: tuple[Tile, Tile] | None = None
    ) -> dict[str, Any]:
        """The (batch, n, 3) "flow" in metres, and the `TileFlow` behind it as "tiles".

        `inputs` holds both scans' side of each example, which is one or more tiles of a pair, one after
        another. `source` and `target` are their points, `flattened`. "tiles" has a row for each tile.
        In training the flow is scaled by the probability of moving, so that a loss on it alone trains both.
        """
        if inputs is None:
            raise SpflowError("SweepFlow reads tiles of whole sweeps. Train it with --config improved.")
        tiles = map(_one_by_one, inputs, (source, target), (SOURCE_PILLARS, TARGET_PILLARS))
        batched = nn.vmap(_OneTile, variable_axes={"params": None}, split_rngs={"params": False})
        found = batched(self.width, self.sample_width, self.rounds, name="tile")(*tiles)
        gate = nn.sigmoid(found.moving) if training else found.moving > self.threshold
        flow = (found.rounds[:, -1] * gate[..., None]).reshape(inputs[0].pillars.points.shape)
        return {"flow": flattened(flow), "tiles": found}


def is_sweep_flow(config: ModelConfig) -> bool:
    """Whether this network is a SweepFlow, or a subclass of it."""
    return isinstance(build_network(config), SweepFlow)


def flattened(values: Float[HostOrDevice, "*batch p s c"]) -> Float[HostOrDevice, "*batch n c"]:
    """Samples as rows: every pillar's first, then every pillar's second. So early rows are spread evenly."""
    return values.swapaxes(-3, -2).reshape(*values.shape[:-3], -1, values.shape[-1])


def _one_by_one(side: Tile, rows: Float[Array, "b n 3"], size: int) -> Tile:
    """A batch of examples as a batch of their tiles."""
    points = rows.reshape(len(rows), -1, side.pillars.counts.shape[1], 3).swapaxes(1, 2)
    fields = (field.reshape(-1, size, *field.shape[2:]) for field in side.pillars._replace(points=points))
    return Tile(Pillars._make(fields), *(each.repeat(points.shape[1] // size, axis=0) for each in side[1:]))


class _OneTile(nn.Module):
    width: int
    sample_width: int
    rounds: int

    @nn.compact
    def __call__(self, source: Tile, target: Tile) -> TileFlow:
        tile = TileGeometry(source, target)
        rest = jnp.zeros_like(tile.centres)
        _, _, at_rest, features = tile.match(rest)
        samples, state = Encoder(self.width, self.sample_width)(tile, features)
        neighbours = Grouping()(tile, state)
        state = Update()(tile, state, neighbours, tile.drift(rest, neighbours.affinity)[1])
        state = Update()(tile, state, neighbours)
        suspects = nn.Dense(1)(nn.LayerNorm()(state))[:, 0] - 2

        voters = Grouping()(tile, state)
        shifts, motions, peak = Voting()(tile, state, voters)
        state = Update()(tile, state, voters, peak)
        match = Matching()(tile, samples, state, voters, motions, at_rest)
        state = Update()(tile, state, voters, match.news)
        group = Grouping()(tile, state, motions)

        def refine(_: nn.Module, before: tuple[Array, Match], __: None) -> tuple[Any, Any]:
            fitted, information = Fit(name="fit")(tile, state, group, *before)
            motions = stop_gradient(fitted)
            match = Matching(name="rematch")(tile, samples, state, group, motions, at_rest)
            return (motions, match), (tile.flow(fitted), information, length(motions - before[0]))

        repeat = nn.scan(
            refine, variable_broadcast="params", split_rngs={"params": False}, length=self.rounds
        )
        (motions, match), (rounds, information, steps) = repeat(self, (motions, match), None)

        moving, motions = Verdict()(tile, state, group, motions, match, information[-1], steps[-1])
        rounds = jnp.concatenate([rounds, tile.flow(motions)[None]])
        return TileFlow(suspects, moving, rounds, shifts, jnp.stack([voters.logits, group.logits]))
