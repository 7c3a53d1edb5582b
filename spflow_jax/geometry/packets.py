"""KD-tree queries in packets: 16 consecutive queries walk the tree together, one in each vector lane.

Where consecutive queries lie close together, as voxels in Morton order do, this is two to three times as fast
as `query_tree`, and finds the same rows.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import DEEPEST, ROW_BITS, Tree, query_tree

_LANES = 16
_SCATTERED = 25.0  # Metres from query to query, in all. Such a packet shares no leaves, so each goes alone.
_BEST = 3  # One buffer holds rows of lanes: x, y, z, then the best so far. Fixed offsets vectorise.

Search = Callable[[Tree, Float[np.ndarray, "q 3+"], float], Int[np.ndarray, "q k"]]


@kernel
def _point(
    columns: Float[np.ndarray, "3 n"], rows: Int[np.ndarray, "n"], start: int, step: int, stop: np.int64
) -> tuple[float, float, float, int]:
    """A leaf's point and its row. Past the leaf's end, it is out of every query's reach."""
    place = np.uint64(start + step if start + step < stop else start)
    return (
        columns[0, place] + 1e100 * (start + step >= stop),
        columns[1, place],
        columns[2, place],
        rows[place],
    )


@kernel
def _key(point: tuple[float, float, float, int], query: tuple[float, float, float]) -> float:
    """The squared distance, with the point's row as its last bits."""
    squared = (point[0] - query[0]) ** 2 + (point[1] - query[1]) ** 2 + (point[2] - query[2]) ** 2
    return np.int64(np.float64(squared).view(np.int64) & ~ROW_BITS | point[3]).view(np.float64)


def _search_for(k: int) -> Search:
    """`query_tree` within a finite radius, for a k that the compiler knows."""

    def search(tree: Tree, queries: Float[np.ndarray, "q 3+"], radius: float) -> Int[np.ndarray, "q k"]:
        columns, rows, boxes, spans = tree
        found, lanes = np.empty((len(queries), k), np.int64), np.empty((_BEST + k) * _LANES)
        pending = np.empty(DEEPEST, np.uint32)
        nobody = np.int64(np.float64(radius * radius).view(np.int64) & ~ROW_BITS).view(np.float64)
        for first in range(0, len(queries), _LANES):
            way = 0.0
            for i in range(_LANES):
                for a in range(3):
                    lanes[a * _LANES + i] = queries[min(first + i, len(queries) - 1), a]
                    way += abs(lanes[a * _LANES + i] - lanes[a * _LANES + max(i - 1, 0)])
            if way > _SCATTERED:
                singly = query_tree(tree, queries[first : first + _LANES], k, radius)
                for i in range(len(singly)):
                    for slot in range(k):
                        found[first + i, slot] = singly[i, slot]
                continue
            for i in range(_BEST * _LANES, (_BEST + k) * _LANES):
                lanes[i] = nobody
            pending[0], depth = 0, 1
            while depth:
                depth -= 1
                node, is_near = pending[depth], False
                x0, y0, z0 = boxes[node, 0], boxes[node, 1], boxes[node, 2]
                x1, y1, z1 = boxes[node, 3], boxes[node, 4], boxes[node, 5]
                for i in range(_LANES):
                    x, y, z = lanes[i], lanes[_LANES + i], lanes[2 * _LANES + i]
                    x, y, z = x - min(max(x, x0), x1), y - min(max(y, y0), y1), z - min(max(z, z0), z1)
                    is_near |= x * x + y * y + z * z < lanes[(_BEST + k - 1) * _LANES + i]
                if not is_near:
                    continue
                child, axis, stop = spans[node, 2], spans[node, 3], np.int64(spans[node, 1])
                if child:
                    middle = lanes[axis * _LANES + _LANES // 2]
                    second = 2 * middle > boxes[child, 3 + axis] + boxes[child + 1, axis]
                    pending[depth], pending[depth + 1] = child + 1 - second, child + second
                    depth += 2
                    continue
                # Four candidates at a time, so that the best so far are loaded and stored less often.
                for start in range(np.int64(spans[node, 0]), stop, 4):
                    one, two = _point(columns, rows, start, 0, stop), _point(columns, rows, start, 1, stop)
                    three, four = _point(columns, rows, start, 2, stop), _point(columns, rows, start, 3, stop)
                    for i in range(_LANES):
                        query = lanes[i], lanes[_LANES + i], lanes[2 * _LANES + i]
                        p, q, r, s = _key(one, query), _key(two, query), _key(three, query), _key(four, query)
                        for slot in range(k):  # A sorted insertion without branches.
                            best = lanes[(_BEST + slot) * _LANES + i]
                            best, p = min(best, p), max(p, best)
                            best, q = min(best, q), max(q, best)
                            best, r = min(best, r), max(r, best)
                            best, s = min(best, s), max(s, best)
                            lanes[(_BEST + slot) * _LANES + i] = best
            for i in range(min(_LANES, len(queries) - first)):
                for slot in range(k):
                    best = lanes[(_BEST + slot) * _LANES + i]
                    row = np.float64(best).view(np.int64) & ROW_BITS
                    found[first + i, slot] = row if best < nobody else len(rows)
        return found

    search.__qualname__ = f"nearest_{k}"  # numba names its symbols and cache files by this.
    return kernel(search)


nearest_one, nearest_ten = _search_for(1), _search_for(10)
