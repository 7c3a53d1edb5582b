"""A KD-tree that compiled loops can build and query. SciPy's can only be called from Python."""

from typing import NamedTuple

import numba
import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.rigid import Points

_LEAF = 12
_DEEPEST = 64


class Tree(NamedTuple):
    """Node 1 is the root and node i has children 2i and 2i + 1, each with half of its points."""

    points: Points  # In leaf order.
    rows: Int[np.ndarray, "n"]  # The row that each of those had.
    boxes: Float[np.ndarray, "nodes 6"]  # Lower corner, then upper corner.
    spans: Int[np.ndarray, "nodes 2"]


@numba.njit(cache=True, nogil=True)
def build_tree(points: Points) -> Tree:
    leaves = 1
    while leaves * _LEAF < len(points):
        leaves *= 2
    points, rows = points.copy(), np.arange(len(points))
    boxes, spans = np.empty((2 * leaves, 6)), np.zeros((2 * leaves, 2), np.int64)
    spans[1, 1] = len(points)
    for node in range(1, 2 * leaves):
        start, stop = spans[node, 0], spans[node, 1]
        widest = 0
        for axis in range(3):
            low, high = np.inf, -np.inf
            for i in range(start, stop):
                low, high = min(low, points[i, axis]), max(high, points[i, axis])
            boxes[node, axis], boxes[node, 3 + axis] = low, high
            if high - low > boxes[node, 3 + widest] - boxes[node, widest]:
                widest = axis
        if node < leaves:
            middle = (start + stop) // 2
            _partition(points, rows, widest, start, stop - 1, middle)
            spans[2 * node, 0], spans[2 * node, 1] = start, middle
            spans[2 * node + 1, 0], spans[2 * node + 1, 1] = middle, stop
    return Tree(points, rows, boxes, spans)


@numba.njit(cache=True, nogil=True)
def _partition(points: Points, rows: Int[np.ndarray, "n"], axis: int, low: int, high: int, rank: int) -> None:
    """Hoare's selection: afterwards no row before `rank` lies beyond any row from `rank` on."""
    while low < high:
        pivot, i, j = points[rank, axis], low, high
        while i <= j:
            while points[i, axis] < pivot:
                i += 1
            while points[j, axis] > pivot:
                j -= 1
            if i <= j:
                rows[i], rows[j] = rows[j], rows[i]
                for a in range(3):
                    points[i, a], points[j, a] = points[j, a], points[i, a]
                i, j = i + 1, j - 1
        if j < rank:
            low = i
        if rank < i:
            high = j


@numba.njit(inline="always")
def _gap(boxes: Float[np.ndarray, "nodes 6"], node: int, x: float, y: float, z: float) -> float:
    """The squared distance from a point to a node's box."""
    dx = max(boxes[node, 0] - x, x - boxes[node, 3], 0.0)
    dy = max(boxes[node, 1] - y, y - boxes[node, 4], 0.0)
    dz = max(boxes[node, 2] - z, z - boxes[node, 5], 0.0)
    return dx * dx + dy * dy + dz * dz


@numba.njit(cache=True, nogil=True)
def query_tree(tree: Tree, queries: Points, k: int, radius: float) -> Int[np.ndarray, "q k"]:
    """The rows of each query's k nearest points within `radius`, nearest first.

    Absent neighbours get the number of points, as in SciPy.
    """
    points, rows, boxes, spans = tree
    found, best = np.full((len(queries), k), len(points)), np.empty(k)
    pending, gaps = np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST)
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        bound, filled, depth = radius * radius, 0, 1
        pending[0], gaps[0] = 1, 0.0
        while depth:
            depth -= 1
            node, gap = pending[depth], gaps[depth]
            while gap < bound and 2 * node < len(boxes):
                left, right = _gap(boxes, 2 * node, x, y, z), _gap(boxes, 2 * node + 1, x, y, z)
                node, gap = 2 * node + (right < left), min(left, right)
                pending[depth], gaps[depth] = node ^ 1, max(left, right)
                depth += max(left, right) < bound
            if not gap < bound:
                continue
            for i in range(spans[node, 0], spans[node, 1]):
                squared = (points[i, 0] - x) ** 2 + (points[i, 1] - y) ** 2 + (points[i, 2] - z) ** 2
                if squared < bound:
                    slot = min(filled, k - 1)
                    while slot and best[slot - 1] > squared:
                        best[slot], found[query, slot] = best[slot - 1], found[query, slot - 1]
                        slot -= 1
                    best[slot], found[query, slot] = squared, rows[i]
                    filled += 1
                    if filled >= k:
                        bound = best[k - 1]
    return found


@numba.njit(cache=True, nogil=True)
def rows_around(tree: Tree, points: Points, margin: float) -> Int[np.ndarray, "found"]:
    """The rows that lie in the bounding box of `points`, grown by `margin` on every side."""
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for i in range(len(points)):
        for a in range(3):
            low[a], high[a] = min(low[a], points[i, a] - margin), max(high[a], points[i, a] + margin)
    own, rows, boxes, spans = tree
    found, count = np.empty(len(own), np.int64), 0
    pending, depth = np.ones(_DEEPEST, np.int64), 1
    while depth:
        depth -= 1
        node, overlaps = pending[depth], True
        for a in range(3):
            overlaps &= boxes[node, a] <= high[a] and boxes[node, 3 + a] >= low[a]
        if overlaps and 2 * node < len(boxes):
            pending[depth], pending[depth + 1] = 2 * node + 1, 2 * node
            depth += 2
        elif overlaps:
            for i in range(spans[node, 0], spans[node, 1]):
                inside = True
                for a in range(3):
                    inside &= low[a] <= own[i, a] <= high[a]
                found[count] = rows[i]
                count += inside
    return found[:count].copy()
