"""SweepFlow's layers that have no weights: links, votes, nearest samples and a rigid fit. One tile each."""

from functools import reduce
from operator import add

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier
from jaxtyping import Array, Bool, Float, Int

from spflow_jax.geometry.pillars import Pillars

REACH = 13  # Voting cells to each side.
_SIDE = 2 * REACH + 1
SHIFTS = np.stack(np.divmod(np.arange(_SIDE**2), _SIDE), axis=1).astype(np.float32) - REACH
_GRID, _LAYERS, _LAYER = 128, 14, 0.35  # Cells across a tile, and layers of so many metres.
_CANDIDATES = 5  # Target pillars that a source pillar's samples search.


def voting_cell(dt: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Metres, so that votes reach 29 m/s or more at any rate."""
    return jnp.maximum(0.25, 2.2 * dt)


def linked(near: Bool[Array, "p p"]) -> Float[Array, "p p"]:
    """1 where a chain of at most 16 links joins two pillars."""
    reach = near.astype(jnp.bfloat16)
    for _ in range(4):
        reach = (jnp.matmul(reach, reach, preferred_element_type=jnp.float32) > 0).astype(jnp.bfloat16)
    return reach.astype(jnp.float32)


def votes(
    source: Pillars, target: Pillars, cell: Float[Array, ""]
) -> tuple[Float[Array, "p shifts"], Float[Array, "p shifts"]]:
    """For each of `SHIFTS`: how many of a pillar's samples land on the target, and on a part that is new."""

    def voxels(pillars: Pillars, lift: float) -> tuple[Array, ...]:
        x, y = (jnp.floor(pillars.points[..., axis] / cell).astype(int) + _GRID // 2 for axis in (0, 1))
        layer = jnp.floor(pillars.points[..., 2] / _LAYER + lift).astype(int) % _LAYERS
        inside = (pillars.counts > 0) & (jnp.minimum(x, y) >= REACH) & (jnp.maximum(x, y) < _GRID - REACH)
        return jnp.where(inside, layer, _LAYERS), x, y

    is_new = (target.misfit[..., 0] > 0.6) | (target.sight[..., 0] > 0.5)
    # One byte counts both kinds, in four bits each.
    values = jnp.where(is_new, 17, 1).astype(jnp.uint8)
    grid = jnp.zeros((_LAYERS + 1, _GRID, _GRID), jnp.uint8)
    for lift in (-0.5, 0.5):  # The two scans' beams cross a thing at different heights.
        index = voxels(target, lift)
        grid = grid.at[index].max(values * (index[0] < _LAYERS), mode="clip")

    def window(layer: Array, x: Array, y: Array) -> Array:
        corner = layer, x - REACH, y - REACH
        return jax.lax.dynamic_slice(grid, corner, (1, _SIDE, _SIDE), allow_negative_indices=False)

    windows = jax.vmap(jax.vmap(window))(*(index.T for index in voxels(source, 0)))
    # XLA vectorises the gather only if it is fused with the sum and with no reshape.
    total = optimization_barrier(sum(windows[1:], windows[0])).reshape(-1, _SIDE**2)
    return (total & 15).astype(jnp.float32), (total >> 4).astype(jnp.float32)


def peaks(logits: Float[Array, "p shifts"]) -> tuple[Float[Array, "p 2"], Float[Array, "p"]]:
    """The mean of the 3 × 3 `SHIFTS` around each row's likeliest, and the probability that they hold."""
    odds = jnp.exp(logits - logits.max(axis=1, keepdims=True))
    # Several times as quick as argmax on a CPU.
    best = jnp.where(odds > 0.999, jnp.arange(len(SHIFTS), dtype=jnp.float32), 0).max(axis=1, keepdims=True)
    x, y = (
        jnp.abs(SHIFTS[:, axis] + REACH - at) < 1.5
        for axis, at in enumerate(jnp.divmod(best.astype(int), _SIDE))
    )
    sums = (odds * (x & y)) @ np.pad(SHIFTS, ((0, 0), (0, 1)), constant_values=1)
    return sums[:, :2] / sums[:, 2:], sums[:, 2] / odds.sum(axis=1)


def _ranked(squared: Float[Array, "*queries n"]) -> Float[Array, "*queries n"]:
    """Distances with their row in the last 8 bits, so that one `min` finds the nearest and its row."""
    rows = jnp.arange(squared.shape[-1])
    return ((squared + 1e-6).view(jnp.int32) & ~255 | rows).view(jnp.float32)


def candidates(queries: Float[Array, "p 3"], centres: Float[Array, "q 3"]) -> Int[Array, "p k"]:
    """The nearest few of at most 256 pillars. Height counts for little, as pillars are tall."""
    starts, ends = optimization_barrier(
        [(points * jnp.array([1, 1, 0.3])).T for points in (queries, centres)]
    )
    ranked = _ranked(reduce(add, ((ends[axis] - starts[axis, :, None]) ** 2 for axis in range(3))))
    found = [ranked.min(axis=1, keepdims=True)]
    for _ in range(_CANDIDATES - 1):
        found.append(jnp.where(ranked > found[-1], ranked, jnp.inf).min(axis=1, keepdims=True))
    return jnp.hstack(found).view(jnp.int32) & 255


def nearest_samples(
    queries: Float[Array, "p s 3"], target: Float[Array, "q t 3"], pillars: Int[Array, "p k"]
) -> Int[Array, "p s"]:
    """The flat index of each query's nearest sample in its pillar's candidates."""
    size = target.shape[1]
    # Kept apart from each other, the gather and the distances both vectorise.
    planes, starts = optimization_barrier((list(jnp.moveaxis(target, -1, 0)), jnp.split(queries, 3, axis=-1)))
    gathered = optimization_barrier([plane.at[pillars.reshape(-1, 1)].get(mode="clip") for plane in planes])
    near = [plane.reshape(len(queries), 1, -1) for plane in gathered]
    squared = reduce(add, ((end - start) ** 2 for start, end in zip(starts, near, strict=True)))
    row = _ranked(squared).min(axis=-1).view(jnp.int32) & 255
    return jnp.take_along_axis(pillars, row // size, axis=1, mode="clip") * size + row % size


def fit_motions(
    affinity: Float[Array, "p p"],
    offsets: Float[Array, "p s 2"],
    centres: Float[Array, "p 2"],
    goals: Float[Array, "p s 3"],
    normals: Float[Array, "p s 3"],
    slopes: Float[Array, "p 2"],
    weights: Float[Array, "p s 2"],
    anchors: Float[Array, "p 2"],
    damping: Float[Array, "p 2"],
) -> tuple[Float[Array, "p 3"], Float[Array, "p 3"]]:
    """Each pillar's shift in x and y and its turn, by least squares over the pillars that it has affinity to.

    A sample lies at `offsets` from its pillar's centre and asks for the flow `goals`: along its partner's
    normal with the first of `weights`, and in both directions with the second. `damping` holds the shift at
    `anchors` and the turn at zero. Motion follows the ground's `slopes`.
    Also returns the xx, xy and yy of the information on the shift.
    """
    x, y = (offsets[..., axis] + centres[:, None, axis] for axis in (0, 1))
    nx, ny = (normals[..., axis] + normals[..., 2] * slopes[:, None, axis] for axis in (0, 1))
    plane, point = weights[..., 0], weights[..., 1]
    across, gx, gy = (normals * goals).sum(axis=-1), goals[..., 0], goals[..., 1]
    lever = x * ny - y * nx
    terms = [
        *(plane * nx * nx + point, plane * nx * ny, plane * ny * ny + point),
        *(plane * nx * lever - point * y, plane * ny * lever + point * x),
        plane * lever * lever + point * (x * x + y * y),
        *(plane * nx * across + point * gx, plane * ny * across + point * gy),
        plane * lever * across + point * (x * gy - y * gx),
    ]
    sums = jnp.stack([term.sum(axis=1) for term in terms])
    xx, xy, yy, xt, yt, tt, bx, by, bt = jnp.matmul(sums, affinity.T, precision="highest")

    # From turns about the tile's middle to turns about each pillar's own centre.
    u, v = centres[:, 1], -centres[:, 0]
    tt += 2 * (u * xt + v * yt) + u * u * xx + 2 * u * v * xy + v * v * yy
    xt, yt, bt = xt + u * xx + v * xy, yt + u * xy + v * yy, bt + u * bx + v * by
    information = jnp.stack([xx, xy, yy], axis=1)

    hold, tt = damping[:, 0] + 1e-3 * (xx + yy), jnp.maximum(tt, 0) + damping[:, 1] + 0.05 * (xx + yy)
    xx, xy, yy = xx + hold - xt * xt / tt, xy - xt * yt / tt, yy + hold - yt * yt / tt
    bx, by = bx + hold * anchors[:, 0] - xt * bt / tt, by + hold * anchors[:, 1] - yt * bt / tt
    determinant = xx * yy - xy * xy
    dx, dy = (yy * bx - xy * by) / determinant, (xx * by - xy * bx) / determinant
    return jnp.stack([dx, dy, (bt - xt * dx - yt * dy) / tt], axis=1), information
