"""The groups that the rigid refiner fits: the scene, its connected segments, and their pieces."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from spflow_jax import ops
from spflow_jax.labels.config import LabelConfig, RigidConfig

_LINKS = 7  # A point and its six nearest.
_FEWEST_POINTS = 4  # In a segment.
_JOINED_ROWS = 2048  # A sample of the shuffled cloud, which is enough to find the nearest segment.


def find_links_on_host(
    points: Float[np.ndarray, "n 3"], config: LabelConfig
) -> Int[np.ndarray, "n k"] | None:
    """The one large search of `group_points`, by KD-tree, if the refiner will want it."""
    from spflow_jax.geometry.neighbours import nearest  # The pure path does not wait for numba.

    return nearest(points, points, _LINKS) if config.refiner == "rigid" else None


def group_points(
    points: Float[Array, "n 3"], config: RigidConfig, links: Int[Array, "n k"] | None = None
) -> Int[Array, "n 3"]:
    """Each point's scene (always 0), its segment and its piece of that, in one numbering.

    Rows whose `links` are -1 are padding, and count for no segment.
    """
    links = ops.nearest(points, points, _LINKS) if links is None else jnp.asarray(links)
    spans = jnp.sqrt(jnp.square(points[links] - points[:, None]).sum(axis=-1))
    gaps = jnp.maximum(config.gap, 1.5 * spans[:, 3])
    roots = _components(links, (links >= 0) & (spans <= jnp.minimum(gaps[:, None], gaps[links])))

    # The largest segments stand, and the rest join whichever of those is nearest.
    sizes, largest = jax.lax.top_k(jnp.bincount(roots, length=len(points)), min(config.segments, len(points)))
    member = (roots[:, None] == largest) & (sizes >= _FEWEST_POINTS).at[0].set(True)
    ranks, standing = member.argmax(axis=1), member.any(axis=1)
    nearest = ops.nearest(points, points[:_JOINED_ROWS], 1, standing[:_JOINED_ROWS])[:, 0]
    ranks = jnp.where(standing, ranks, ranks[nearest])

    # With the segments set far apart along a fourth axis, farthest point sampling first gives each a piece.
    apart = jnp.column_stack([points, ranks * (4 * jnp.ptp(points) + 1)])
    pieces = ops.nearest(apart, apart[ops.farthest_points(apart, config.pieces)], 1)[:, 0]
    return jnp.stack([0 * pieces, 1 + ranks, config.first_piece + pieces], axis=1)


def _components(links: Int[Array, "n k"], joined: Bool[Array, "n k"]) -> Int[Array, "n"]:
    """The lowest row of each point's component, by hooking roots onto lower ones and pointer jumping."""
    rows = jnp.arange(len(links))
    links = jnp.where(joined, links, rows[:, None])

    def merge(state: tuple[Array, Array]) -> tuple[Array, Array]:
        roots, theirs = state[0], state[0][links]
        hooked = roots.at[theirs].min(roots[:, None]).at[roots].min(theirs.min(axis=1))
        hooked = hooked[hooked]
        return hooked[hooked], roots

    return jax.lax.while_loop(lambda state: (state[0] != state[1]).any(), merge, (rows, rows - 1))[0]
