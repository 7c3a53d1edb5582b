"""SweepFlow on a whole pair of sweeps, tile by tile."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from spflow_jax.geometry.pillars import SOURCE_PILLARS, TARGET_PILLARS, WELL_INSIDE, Cut, cover, partition
from spflow_jax.geometry.threads import map_together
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
    """A whole sweep's motion. The first layers see every pillar, and the rest only tiles around suspects.

    A pillar's tiles decide together whether it moves, and its best one how.
    """

    def run(cuts: list[Cut], fields: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
        """Each cut, with its share of these fields of `TileFlow`."""

        def some(start: int) -> list[tuple[Any, ...]]:
            chosen = cuts[start : start + _TILES_AT_ONCE]
            inputs = gather(source, target, (chosen * _TILES_AT_ONCE)[:_TILES_AT_ONCE])
            return list(
                zip(chosen, *map(np.asarray, _apply(module, fields, variables, inputs)), strict=False)
            )

        # A tile's operations are too small for XLA to share out between cores.
        return chain(*map_together(some, range(0, len(cuts), _TILES_AT_ONCE)))

    shape = source.pillars.counts.shape
    suspicion = np.empty(shape[0])
    for cut, logits in run(partition(source.pillars, target.pillars), ("suspects",)):
        suspicion[cut.source] = logits[: len(cut.source)]
    suspects = np.argsort(-suspicion, kind="stable")[: (suspicion > module.suspicion).sum()]

    flow, logits, best, total = np.zeros((*shape, 3)), np.zeros(shape), np.zeros(shape[0]), np.zeros(shape[0])
    for cut, rounds, moving in run(cover(source.pillars, target.pillars, suspects), ("rounds", "moving")):
        rows, weights = cut.source, cut.centrality**2
        better = weights > best[rows]
        flow[rows[better]], best[rows[better]] = rounds[-1, : len(rows)][better], weights[better]
        logits[rows] += weights[:, None] * moving[: len(rows)]
        total[rows] += weights
    logits = np.where(best[:, None] > WELL_INSIDE**2, logits / np.maximum(total, 1e-9)[:, None], -np.inf)
    return Prediction(flow * (logits > module.threshold)[..., None], logits)


@partial(jax.jit, static_argnums=(0, 1))
def _apply(
    module: SweepFlow, fields: tuple[str, ...], variables: Variables, inputs: tuple[Tile, Tile]
) -> list[Array]:
    """These fields of `TileFlow`. The compiler drops the layers that they do not need."""
    inputs = jax.tree.map(lambda array: array[None], inputs)
    outputs = module.apply(variables, *(flattened(tile.pillars.points) for tile in inputs), inputs=inputs)
    assert isinstance(outputs, dict)
    return [getattr(outputs["tiles"], field) for field in fields]
