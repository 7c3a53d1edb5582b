"""The groups that the rigid refiner fits: the scene, its connected segments, and their pieces."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from spflow_jax import ops
from spflow_jax.labels.config import LabelConfig, RigidConfig
from spflow_jax.ops.dense import map_blocks, row_argmax, squared_distances

_LINKS = 7  # A point and its six nearest.
_FEWEST_POINTS = 4  # In a segment.
_BLOCK_ROWS = 2048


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

    # The largest segments stand, and farthest point sampling spreads pieces over them. With the segments set
    # far apart along a fourth axis, it first gives each one piece.
    sizes, largest = jax.lax.top_k(jnp.bincount(roots, length=len(points)), min(config.segments, len(points)))
    member = (roots[:, None] == largest) & (sizes >= _FEWEST_POINTS).at[0].set(True)
    ranks, standing = row_argmax(member.astype(jnp.float32)), member.any(axis=1)
    apart = jnp.column_stack([points, ranks * (4 * jnp.ptp(points) + 1)])
    centres = ops.farthest_points(apart, config.pieces, standing)

    def nearest_piece(block: tuple[Array, Array, Array]) -> Int[Array, "b"]:
        rows, rank, stands = block
        foreign = stands[:, None] & (rank[:, None] != ranks[centres])
        return row_argmax(jnp.where(foreign, -jnp.inf, -squared_distances(rows, points[centres])))

    # The rest join whichever piece is nearest.
    pieces = map_blocks(nearest_piece, (points, ranks, standing), _BLOCK_ROWS)
    return jnp.stack([0 * pieces, 1 + ranks[centres][pieces], config.first_piece + pieces], axis=1)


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


find_groups = find_links_on_host
