"""Returns that are not where a surface is, or that come in one sweep and not in the next."""

import numpy as np
from jaxtyping import Bool, Float, Int

_FICKLE, _MIRRORS = 0.12, 0.03  # Shares of the parts.
_MIXED = 0.15  # Of the rays at an edge.


def with_artefacts(
    ranges: Float[np.ndarray, "columns beams"],
    hit: Int[np.ndarray, "columns beams"],
    identities: Int[np.ndarray, "parts"],
    is_ground: Bool[np.ndarray, "parts"],
    rng: np.random.Generator,
) -> Float[np.ndarray, "columns beams"]:
    """A sweep's ranges in metres (inf for no return), as a real sensor would report them.

    `hit` is the part that each ray met. `identities` number the parts alike in every sweep of a log.
    """
    finish = np.where(is_ground, 0.5, identities * 0.6180339887 % 1)
    # A glossy part answers at some angles only, so all of it comes and goes at once.
    losses = (finish < _FICKLE) * rng.uniform(-0.5, 1.3, len(finish))
    # A window shows things behind it that are really in front, and they do not keep their place.
    depths = (finish > 1 - _MIRRORS) * (1 + identities % 5 + rng.normal(0, 0.3, len(finish)))
    patchy = (
        np.sin(np.arange(len(ranges))[:, None] / 3 + rng.uniform(0, 7)) > rng.uniform(-1, 1, len(finish))[hit]
    )
    ranges = np.where(rng.random(hit.shape) < losses[hit], np.inf, ranges + depths[hit] * patchy)
    # A beam that straddles an edge returns from between the two surfaces.
    step = np.roll(np.minimum(ranges, 1e3), 1, axis=0) - np.minimum(ranges, 1e3)
    mixed = (np.abs(step) > 0.2) & (np.abs(step) < 1.5) & (rng.random(hit.shape) < _MIXED)
    return ranges + mixed * step * rng.random(hit.shape)
