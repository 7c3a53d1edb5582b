"""What a refiner takes and gives."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int

from spflow_jax.types import Cloud


class Matches(NamedTuple):
    """One entry for each seed of the source."""

    partner: Int[Array, "*batch s"]  # A row of the target.
    labelled: Bool[Array, "*batch s"]  # Whether that partner is near enough to be trusted.
    cost: Float[Array, "*batch s"]  # Of the match: under transport, the soft minimum of cost less potential.


class Matched(NamedTuple):
    """One pair after optimal transport. Lengths are in metres."""

    source: Cloud  # Every point. Normals and colours may end with the seeds.
    seeds: Cloud  # The source's first rows, which were matched.
    target: Cloud  # The target's first rows.
    flow: Float[Array, "n 3"]  # The prediction that warped the source: zero without `prewarp`.
    matches: Matches
    raw: Float[Array, "s 3"]  # From each seed to its partner.
    links: Int[Array, "n k"] | None  # The source's nearest neighbours, if the host has found them.


class Labels(NamedTuple):
    flow: Float[Array, "*batch n 3"]
    weight: Float[Array, "*batch n"]  # Each point's share in the loss, from 0 to 1.
    matches: Matches
