"""A KD-tree that compiled loops can build and query. SciPy's can only be called from Python."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import Points

_LEAF = 32
DEEPEST = 128
ROW_BITS = 2**24 - 1  # A candidate is one integer: the bits of its squared distance, ending in its row.


class Tree(NamedTuple):
    """Node 0 is the root. Each node is cut at the middle of its box's longest side."""

    columns: Float[np.ndarray, "3 n"]  # The points, in leaf order.
    rows: Int[np.ndarray, "n"]  # The row that each of those had.
    boxes: Float[np.ndarray, "nodes 6"]  # Lower corner, then upper corner.
    spans: Int[
        np.ndarray, "nodes 4"
    ]  # Start, stop, the first of two children (0 for a leaf), and the axis cut.


@kernel
def build_tree(points: Points) -> Tree:
    """The tree of up to 16 million points."""
    points, rows = points.copy(), np.arange(len(points))
    boxes, spans = np.empty((2 * len(points) + 1, 6)), np.empty((2 * len(points) + 1, 4), np.uint32)
    depths = np.zeros(len(spans), np.uint8)
    spans[0, 0], spans[0, 1] = 0, len(points)
    node, count = 0, 1
    while node < count:
        start, stop = np.int64(spans[node, 0]), np.int64(spans[node, 1])
        x0 = y0 = z0 = np.inf
        x1 = y1 = z1 = -np.inf
        for i in range(start, stop):
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            x0, y0, z0, x1, y1, z1 = min(x0, x), min(y0, y), min(z0, z), max(x1, x), max(y1, y), max(z1, z)
        for side, bound in enumerate((x0, y0, z0, x1, y1, z1)):
            boxes[node, side] = bound
        spans[node, 2] = 0
        if stop - start > _LEAF:
            axis = 0 if x1 - x0 >= max(y1 - y0, z1 - z0) else 1 if y1 - y0 >= z1 - z0 else 2
            cut, middle = (boxes[node, axis] + boxes[node, 3 + axis]) / 2, start
            for i in range(start, stop):  # Swapping every time spares the branch.
                below = points[i, axis] < cut
                rows[i], rows[middle] = rows[middle], rows[i]
                for a in range(3):
                    points[i, a], points[middle, a] = points[middle, a], points[i, a]
                middle += below
            if middle in (start, stop) or depths[node] > DEEPEST // 2:
                middle = (start + stop) // 2
            spans[count, 0], spans[count, 1] = start, middle
            spans[count + 1, 0], spans[count + 1, 1] = middle, stop
            depths[count] = depths[count + 1] = depths[node] + 1
            spans[node, 2], spans[node, 3] = count, axis
            count += 2
        node += 1
    return Tree(points.T.copy(), rows, boxes[:count].copy(), spans[:count].copy())


@kernel
def query_tree(tree: Tree, queries: Points, k: int, radius: float) -> Int[np.ndarray, "q k"]:
    """The rows of each query's k nearest points within `radius`, nearest first.

    Absent neighbours get the number of points, as in SciPy. Distances that agree to eight digits tie, and
    the lower row wins.
    """
    columns, rows, boxes, spans = tree
    found, best, keys = (
        np.empty((len(queries), k), np.int64),
        np.empty(k, np.int64),
        np.empty(_LEAF, np.int64),
    )
    pending, gaps = np.empty(DEEPEST, np.uint32), np.empty(DEEPEST)
    nobody, one = np.float64(min(radius * radius, 1e300)).view(np.int64) & ~ROW_BITS, np.uint32(1)
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        for slot in range(k):
            best[slot] = nobody
        last, bound, depth = nobody, radius * radius, 1
        pending[0], gaps[0] = 0, 0.0
        while depth:
            depth -= 1
            node = pending[depth]
            if not gaps[depth] < bound:
                continue
            dx = max(boxes[node, 0] - x, x - boxes[node, 3], 0.0)
            dy = max(boxes[node, 1] - y, y - boxes[node, 4], 0.0)
            dz = max(boxes[node, 2] - z, z - boxes[node, 5], 0.0)
            if not dx * dx + dy * dy + dz * dz < bound:
                continue
            while spans[node, 2]:
                child, axis = spans[node, 2], spans[node, 3]
                beyond_first = queries[query, axis] - boxes[child, axis + np.uint32(3)]
                before_second = boxes[child + one, axis] - queries[query, axis]
                second = np.uint32(beyond_first > before_second)
                pending[depth], gaps[depth] = child + one - second, max(beyond_first, before_second, 0.0) ** 2
                depth += gaps[depth] < bound
                node = np.uint32(child + second)
            start, count = np.uint64(spans[node, 0]), np.uint64(0)
            for i in range(start, np.uint64(spans[node, 1])):
                squared = (columns[0, i] - x) ** 2 + (columns[1, i] - y) ** 2 + (columns[2, i] - z) ** 2
                key = np.float64(squared).view(np.int64) & ~ROW_BITS | rows[i]
                if k == 1:
                    last = min(last, key)
                else:
                    keys[count] = key
                    count += np.uint64(key < last)
            for i in range(count):
                key = keys[i]
                for slot in range(k):  # A sorted insertion without branches.
                    best[slot], key = min(best[slot], key), max(best[slot], key)
                last = best[k - 1]
            bound = np.int64(last).view(np.float64)
        best[k - 1] = last
        for slot in range(k):
            found[query, slot] = best[slot] & ROW_BITS if 0 <= best[slot] < nobody else len(rows)
    return found


@kernel
def rows_around(tree: Tree, points: Points, margin: float) -> Int[np.ndarray, "found"]:
    """The rows that lie in the bounding box of `points`, grown by `margin` on every side."""
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for i in range(len(points)):
        for a in range(3):
            low[a], high[a] = min(low[a], points[i, a] - margin), max(high[a], points[i, a] + margin)
    own, rows, boxes, spans = tree
    found, count = np.empty(len(rows) + 1, np.int64), 0
    pending, depth = np.zeros(DEEPEST, np.int64), 1
    while depth:
        depth -= 1
        node, overlaps = pending[depth], True
        for a in range(3):
            overlaps &= boxes[node, a] <= high[a] and boxes[node, 3 + a] >= low[a]
        if overlaps and spans[node, 2]:
            pending[depth], pending[depth + 1] = spans[node, 2] + 1, spans[node, 2]
            depth += 2
        elif overlaps:
            for i in range(spans[node, 0], spans[node, 1]):
                inside = True
                for a in range(3):
                    inside &= low[a] <= own[a, i] <= high[a]
                found[count] = rows[i]
                count += inside
    return found[:count].copy()
