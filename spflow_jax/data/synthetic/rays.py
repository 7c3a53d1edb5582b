"""Casting rays from the origin at boxes, ellipsoids and cylinders, solid or porous."""

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.compiled import kernel

# Each is the cube [-1, 1]³, or the ball or the z-aligned cylinder inside it, under an affine map.
BOX, BALL, CYLINDER = range(3)

_CLUMP = 0.2  # The edge, in metres, of the cells that a porous part is made of.
_CORNERS = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], float)


def cast(
    directions: Float[np.ndarray, "r 3"],
    shapes: Int[np.ndarray, "p"],
    placements: Float[np.ndarray, "p 4 4"],
    fills: Float[np.ndarray, "p"],
    shutter: tuple[Float[np.ndarray, "r"], Float[np.ndarray, "p 3"]] | None = None,
    seeds: Int[np.ndarray, "p"] | None = None,
) -> tuple[Float[np.ndarray, "r"], Int[np.ndarray, "r"]]:
    """The distance along each unit direction to the first hit (inf for none), and the part hit.

    `placements` map unit shapes into the sensor's frame, z up. A part with a fill under 1 is a fixed
    random lattice with that share of its cells solid, which stands for foliage, fences and glass.
    A rolling `shutter` is when each ray leaves, from 0 to 1, and how far each part shifts by 1.
    `seeds` choose the lattices; by default each part's row does.
    """
    seeds = np.arange(len(shapes)) if seeds is None else seeds
    delays, shifts = shutter or (np.zeros(len(directions)), np.zeros((len(shapes), 3)))
    azimuths = np.arctan2(directions[:, 1], directions[:, 0])
    order = np.argsort(azimuths)
    spans = np.searchsorted(azimuths[order], _azimuth_spans(placements, shifts))
    sizes = np.linalg.norm(placements[:, :3, :3], axis=1)
    to_unit = np.linalg.inv(placements)
    drifts = np.einsum("pij,pj->pi", to_unit[:, :3, :3], -shifts)
    return _trace(directions, delays, order, spans, shapes, to_unit, drifts, sizes, fills, seeds)


def _azimuth_spans(
    placements: Float[np.ndarray, "p 4 4"], shifts: Float[np.ndarray, "p 3"]
) -> Float[np.ndarray, "p 2"]:
    """The azimuths between which each part lies. A span through ±π starts after it ends."""
    centres = placements[:, 0, 3] + 1j * placements[:, 1, 3]
    corners = centres[:, None] + (placements[:, 0, :3] + 1j * placements[:, 1, :3]) @ _CORNERS.T
    corners = np.hstack([corners, corners + shifts[:, :1] + 1j * shifts[:, 1:2]])
    offsets = np.angle(corners * centres.conj()[:, None])
    spans = np.angle(centres)[:, None] + np.stack([offsets.min(1), offsets.max(1)], 1)
    surrounds = (np.ptp(offsets, axis=1) >= np.pi) | (centres == 0)
    return np.where(surrounds[:, None], (-4, 4), (spans + np.pi) % (2 * np.pi) - np.pi)


@kernel
def _trace(
    directions: Float[np.ndarray, "r 3"],
    delays: Float[np.ndarray, "r"],
    order: Int[np.ndarray, "r"],
    spans: Int[np.ndarray, "p 2"],
    shapes: Int[np.ndarray, "p"],
    to_unit: Float[np.ndarray, "p 4 4"],
    drifts: Float[np.ndarray, "p 3"],
    sizes: Float[np.ndarray, "p 3"],
    fills: Float[np.ndarray, "p"],
    seeds: Int[np.ndarray, "p"],
) -> tuple[Float[np.ndarray, "r"], Int[np.ndarray, "r"]]:
    count = len(order)
    distances, parts = np.full(count, np.inf), np.zeros(count, np.int64)
    for part in range(len(shapes)):
        m, (first, last) = to_unit[part], spans[part]
        vx, vy, vz = drifts[part, 0], drifts[part, 1], drifts[part, 2]
        for slot in range(first, last if last >= first else last + count):
            ray = order[slot if slot < count else slot - count]
            x, y, z = directions[ray, 0], directions[ray, 1], directions[ray, 2]
            ox, oy, oz = m[0, 3] + delays[ray] * vx, m[1, 3] + delays[ray] * vy, m[2, 3] + delays[ray] * vz
            dx = m[0, 0] * x + m[0, 1] * y + m[0, 2] * z
            dy = m[1, 0] * x + m[1, 1] * y + m[1, 2] * z
            dz = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z
            near, far = _within_slab(oz, dz, 0.0, distances[ray])
            if near >= far:
                continue
            if shapes[part] == BOX:
                near, far = _within_slab(ox, dx, near, far)
                near, far = _within_slab(oy, dy, near, far)
            else:
                ball = 1.0 if shapes[part] == BALL else 0.0
                a = dx * dx + dy * dy + ball * dz * dz
                b = ox * dx + oy * dy + ball * oz * dz
                root = np.sqrt(max(b * b - a * (ox * ox + oy * oy + ball * oz * oz - 1), 0.0))
                near, far = max(near, (-b - root) / a), min(far, (-b + root) / a)
            if near == 0:  # The sensor is inside this part.
                continue
            while fills[part] < 1 and near < far:
                cell = (
                    int((ox + near * dx + 2) * sizes[part, 0] / _CLUMP),
                    int((oy + near * dy + 2) * sizes[part, 1] / _CLUMP),
                    int((oz + near * dz + 2) * sizes[part, 2] / _CLUMP),
                )
                if _noise(cell, seeds[part]) < fills[part]:
                    break
                near += 0.6 * _CLUMP
            if near < far:
                distances[ray], parts[ray] = near, part
    return distances, parts


@kernel
def _within_slab(origin: float, direction: float, near: float, far: float) -> tuple[float, float]:
    step = 1 / direction
    low, high = (-1 - origin) * step, (1 - origin) * step
    return max(near, min(low, high)), min(far, max(low, high))


@kernel
def _noise(cell: tuple[int, int, int], part: int) -> float:
    """A hash in [0, 1), so that both frames see the same leaves."""
    mixed = (cell[0] * 73856093 ^ cell[1] * 19349663 ^ cell[2] * 83492791 ^ part * 2971215073) & 0x7FFFFFFF
    return (((mixed ^ mixed >> 15) * 2654435761 >> 12) & 0xFFFF) / 0x10000
