"""A sparse voxel grid that sums a log's points, in memory that follows the map and not the log's length."""

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import Points

# What a point is to the map. One that is IGNORED counts for nothing.
STATIC, GROUND, MOVING, IGNORED = range(4)

_VOXEL = np.dtype([("index", "i4", 3), ("offsets", "f4", 3), ("counts", "f4", 3)])


class VoxelGrid:
    """Voxels of side `size`, found through a hash table with open addressing."""

    def __init__(self, size: float) -> None:
        self._size, self._count = size, 0
        self._voxels, self._table = np.zeros(0, _VOXEL), np.zeros(0, np.int32)

    def add(self, points: Points, roles: Int[np.ndarray, "n"]) -> None:
        if self._count + len(points) > len(self._voxels):
            grown = np.zeros(1 << (self._count + len(points)).bit_length(), _VOXEL)
            grown[: self._count] = self._voxels[: self._count]
            self._voxels, self._table = grown, _table(grown, self._count)
        self._count = _add(points, roles, self._size, self._voxels, self._table, self._count)

    def static(self) -> tuple[Points, Bool[np.ndarray, "voxels"]]:
        """Of each voxel that was static more often than moving: its mean point, and whether it is ground."""
        voxels = self._voxels[: self._count]
        static, ground, moving = voxels["counts"].T
        kept = static + ground > moving
        offsets = voxels["offsets"][kept] / (static + ground)[kept, None]
        return self._size * (voxels["index"][kept].astype(float) + offsets), (ground > static)[kept]


@kernel
def _slot(x: int, y: int, z: int, voxels: np.ndarray, table: Int[np.ndarray, "slots"]) -> int:
    """Where the table holds this voxel's row, or -1 for it to go."""
    slot = (x * 73856093 + y * 19349663 + z * 83492791) & (len(table) - 1)
    while table[slot] >= 0:
        index = voxels[table[slot]]["index"]
        if index[0] == x and index[1] == y and index[2] == z:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _table(voxels: np.ndarray, count: int) -> Int[np.ndarray, "slots"]:
    table = np.full(2 * len(voxels), -1, np.int32)
    for row in range(count):
        index = voxels[row]["index"]
        table[_slot(index[0], index[1], index[2], voxels, table)] = row
    return table


@kernel
def _add(
    points: Float[np.ndarray, "n 3"],
    roles: Int[np.ndarray, "n"],
    size: float,
    voxels: np.ndarray,
    table: Int[np.ndarray, "slots"],
    count: int,
) -> int:
    for i in range(len(points)):
        place = (points[i, 0] / size, points[i, 1] / size, points[i, 2] / size)
        if roles[i] == IGNORED or max(abs(place[0]), abs(place[1]), abs(place[2])) >= 2**31 - 1:
            continue
        index = (int(np.floor(place[0])), int(np.floor(place[1])), int(np.floor(place[2])))
        slot = _slot(index[0], index[1], index[2], voxels, table)
        if table[slot] < 0:
            table[slot], count = count, count + 1
        voxel = voxels[table[slot]]
        voxel["counts"][roles[i]] += 1
        for axis in range(3):
            voxel["index"][axis] = index[axis]
            if roles[i] != MOVING:
                voxel["offsets"][axis] += place[axis] - index[axis]
    return count
