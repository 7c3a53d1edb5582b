"""SweepFlow on a whole pair of sweeps, tile by tile."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from spflow_jax.geometry.pillars import SOURCE_PILLARS, TARGET_PILLARS, Cut, cover
from spflow_jax.geometry.threads import together
from spflow_jax.models.protocol import Variables
from spflow_jax.models.sweep_flow.network import SweepFlow, flattened
from spflow_jax.models.sweep_flow.tile import Tile

_TILES_AT_ONCE = 4


class Prediction(NamedTuple):
    """For each sample of the source."""

    flow: Float[np.ndarray, "p s 3"]  # In metres, beyond the ego motion. Exactly zero for what stands still.
    moving: Float[np.ndarray, "p s"]  # A logit.


def gather(source: Tile, target: Tile, cuts: Sequence[Cut]) -> tuple[Tile, Tile]:
    """These tiles of two whole sweeps, as one example for the network."""
    return (
        source._replace(pillars=source.pillars.take([cut.source for cut in cuts], SOURCE_PILLARS)),
        target._replace(pillars=target.pillars.take([cut.target for cut in cuts], TARGET_PILLARS)),
    )


def predict(module: SweepFlow, variables: Variables, source: Tile, target: Tile) -> Prediction:
    """A whole sweep's motion. A pillar's tiles decide together whether it moves, and its best one how."""
    cuts, shape = cover(source.pillars, target.pillars), source.pillars.counts.shape

    def run(start: int) -> list[tuple[Cut, np.ndarray, np.ndarray]]:
        chosen = cuts[start : start + _TILES_AT_ONCE]
        inputs = gather(source, target, (chosen * _TILES_AT_ONCE)[:_TILES_AT_ONCE])
        return list(zip(chosen, *map(np.asarray, _apply(module, variables, inputs)), strict=False))

    # A tile's operations are too small for XLA to share out between cores.
    starts = range(0, len(cuts), _TILES_AT_ONCE)
    halves = together(lambda: list(map(run, starts[::2])), lambda: list(map(run, starts[1::2])))
    flow, logits, best, total = np.zeros((*shape, 3)), np.zeros(shape), np.zeros(shape[0]), np.zeros(shape[0])
    for (rows, _, centrality), motion, moving in chain(*halves[0], *halves[1]):
        weights = centrality**2
        better = weights > best[rows]
        flow[rows[better]], best[rows[better]] = motion[: len(rows)][better], weights[better]
        logits[rows] += weights[:, None] * moving[: len(rows)]
        total[rows] += weights
    logits = np.where(total[:, None] > 0, logits / np.maximum(total, 1e-9)[:, None], -np.inf)
    return Prediction(flow * (logits > module.threshold)[..., None], logits)


@partial(jax.jit, static_argnums=0)
def _apply(module: SweepFlow, variables: Variables, inputs: tuple[Tile, Tile]) -> tuple[Array, Array]:
    inputs = jax.tree.map(lambda array: array[None], inputs)
    outputs = module.apply(variables, *(flattened(tile.pillars.points) for tile in inputs), inputs=inputs)
    assert isinstance(outputs, dict)
    return outputs["tiles"].rounds[:, -1], outputs["tiles"].moving
