"""Which points hang together: a graph of near points, its components, and averages along it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import build_tree
from spflow_jax.geometry.packets import nearest_ten
from spflow_jax.geometry.rigid import Points
from spflow_jax.geometry.surfels import Surface
from spflow_jax.geometry.voxels import voxel_ids

Rows = Int[np.ndarray, "rows"]


class Graph(NamedTuple):
    """Point i is linked to `ends[starts[i] : starts[i + 1]]`. Every link is listed from both sides."""

    starts: Int[np.ndarray, "n+1"]
    ends: Int[np.ndarray, "links"]
    lengths: Float[np.ndarray, "links"]


def link_surfels(surface: Surface, count: int) -> Graph:
    """Links the first `count` surfels to their neighbours, and sparsely across the gaps in an object."""
    points = surface.points[:count]
    voxels = voxel_ids(points, 0.4)
    hubs = np.empty(voxels.max(initial=-1) + 1, int)
    hubs[voxels] = np.arange(count)
    far = nearest_ten(build_tree(points[hubs]), points[hubs], 1.5)
    links = _links(points, surface.neighbours, hubs, far)
    return link_pairs(len(surface.points), *links)


@kernel
def _links(
    points: Points, near: Int[np.ndarray, "n k"], hubs: Rows, far: Int[np.ndarray, "hubs j"]
) -> tuple[Rows, Rows, Float[np.ndarray, "rows"]]:
    ends, count = np.empty((2, 6 * len(points) + far.size), np.uint32), 0
    for i in range(len(points)):
        for slot in range(1, 7):
            ends[0, count], ends[1, count] = i, near[i, slot]
            count += near[i, slot] < len(points)
    for hub in range(len(hubs)):
        for slot in range(1, 9):
            ends[0, count], ends[1, count] = hubs[hub], hubs[min(far[hub, slot], len(hubs) - 1)]
            count += far[hub, slot] < len(hubs)
    lengths = np.empty(count, np.float32)
    for link in range(count):
        i, j = ends[0, link], ends[1, link]
        x, y, z = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1], points[i, 2] - points[j, 2]
        lengths[link] = np.sqrt(x * x + y * y + z * z)
    return ends[0, :count], ends[1, :count], lengths


@kernel
def link_pairs(count: int, first: Rows, second: Rows, lengths: Float[np.ndarray, "rows"]) -> Graph:
    """The graph of `count` points in which each of `first` is linked to its `second`."""
    starts = np.zeros(count + 1, np.uint32)
    for link in range(len(first)):
        starts[first[link] + 1] += 1
        starts[second[link] + 1] += 1
    for i in range(count):
        starts[i + 1] += starts[i]
    graph = Graph(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], lengths.dtype))
    filled = starts.copy()
    for link in range(len(first)):
        for i, j in ((first[link], second[link]), (second[link], first[link])):
            graph.ends[filled[i]], graph.lengths[filled[i]] = j, lengths[link]
            filled[i] += 1
    return graph


@kernel
def components(
    graph: Graph, kinds: Int[np.ndarray, "n"], gaps: Float[np.ndarray, "n"]
) -> Int[np.ndarray, "n"]:
    """Numbers the groups of one kind that links no longer than both ends' `gaps` join.

    A point of a negative kind belongs to none and gets -1.
    """
    starts, ends, lengths = graph
    groups, pending, count = np.full(len(kinds), -1), np.empty(len(kinds), np.int64), 0
    for seed in range(len(kinds)):
        if groups[seed] >= 0 or kinds[seed] < 0:
            continue
        groups[seed], pending[0], depth = count, seed, 1
        while depth:
            depth -= 1
            i = pending[depth]
            for link in range(starts[i], starts[i + 1]):
                j = ends[link]
                if groups[j] < 0 and kinds[j] == kinds[i] and lengths[link] <= min(gaps[i], gaps[j]):
                    groups[j], pending[depth] = count, j
                    depth += 1
        count += 1
    return groups


@kernel
def border_weight(
    graph: Graph, weights: Float[np.ndarray, "links"], rows: Rows, inside: Bool[np.ndarray, "n"]
) -> float:
    """The total weight of the links from `rows` to points that are not `inside`."""
    total = 0.0
    for i in rows:
        for link in range(graph.starts[i], graph.starts[i + 1]):
            total += weights[link] * (not inside[graph.ends[link]])
    return total


def members(groups: Int[np.ndarray, "n"], least: int = 1) -> list[Rows]:
    """The rows of each group that has at least `least`. Negative numbers are no group."""
    rows = np.flatnonzero(groups >= 0)
    sizes = np.bincount(groups[rows])
    rows, stops = rows[np.argsort(groups[rows], kind="stable")], np.cumsum(sizes)
    return [rows[stops[group] - sizes[group] : stops[group]] for group in np.flatnonzero(sizes >= least)]


@kernel
def diffuse(
    graph: Graph, weights: Float[np.ndarray, "links"], values: Float[np.ndarray, "n"], steps: int
) -> Float[np.ndarray, "n"]:
    """Each value averaged with those that it is linked to, so many times."""
    starts, ends, _ = graph
    for _step in range(steps):
        before, values = values, np.empty(len(values))
        for i in range(len(values)):
            total, weight = 1e-3 * before[i], 1e-3
            for link in range(starts[i], starts[i + 1]):
                total += weights[link] * before[ends[link]]
                weight += weights[link]
            values[i] = total / weight
    return values
