"""The label generator: pure functions from clouds and a predicted flow to better labels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from spflow_jax.labels.config import LabelConfig
from spflow_jax.labels.densify import densify
from spflow_jax.labels.group_fit import Groups
from spflow_jax.labels.random_walk import random_walk
from spflow_jax.labels.rigid import refine_rigidly
from spflow_jax.labels.transport import Matches, match
from spflow_jax.types import Cloud


class Labels(NamedTuple):
    flow: Float[Array, "*batch n 3"]
    weight: Float[Array, "*batch n"]  # Each point's share in the loss, from 0 to 1.
    matches: Matches  # Of the seeds.


def label_pair(
    source: Cloud, target: Cloud, flow: Float[Array, "n 3"], config: LabelConfig, groups: Groups | None = None
) -> Labels:
    """Labels for one pair. The first rows of each cloud are the seeds, so the clouds come shuffled.

    `groups` are those of `find_groups(source.points, config)`.
    """
    source, target, flow = jax.lax.stop_gradient((source, target, flow))
    first = slice(config.densify.seeds)
    seeds, partners = source.take(first), target.take(first)
    if config.refiner == "rigid":
        assert groups is not None
        return Labels(*refine_rigidly(source, partners, flow, jnp.asarray(groups), config))
    warped = seeds._replace(points=seeds.points + flow[first]) if config.prewarp else seeds
    matches = match(warped, partners, config)
    raw = jnp.asarray(partners.points)[matches.partner] - seeds.points
    labels = random_walk(seeds.points, raw, matches.labelled, config.walk)
    if len(source.points) > len(seeds.points):
        labels = densify(source.points, seeds.points, labels, matches.labelled, config.densify)
    return Labels(labels, jnp.ones(len(labels)), matches)


def label_batch(
    source: Cloud,
    target: Cloud,
    flow: Float[Array, "b n 3"],
    config: LabelConfig,
    groups: Groups | None = None,
) -> Labels:
    """A CPU takes one pair at a time, whose matrices fit its cache; an accelerator takes all at once."""

    def label(pair: tuple[Cloud, Cloud, Array, Groups | None]) -> Labels:
        return label_pair(*pair[:3], config, pair[3])

    batch = (*jax.lax.stop_gradient((source, target, flow)), groups)
    return jax.lax.platform_dependent(
        batch, cpu=lambda pairs: jax.lax.map(label, pairs), default=jax.vmap(label)
    )
