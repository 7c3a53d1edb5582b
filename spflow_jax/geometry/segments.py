"""Which points hang together: a graph of near points, its components, and averages along it."""

from typing import NamedTuple

import numba
import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.surfaces import Surface
from spflow_jax.geometry.voxels import voxel_ids

Rows = Int[np.ndarray, "rows"]


class Graph(NamedTuple):
    """Point i is linked to `ends[starts[i] : starts[i + 1]]`. Every link is listed from both sides."""

    starts: Int[np.ndarray, "n+1"]
    ends: Int[np.ndarray, "links"]
    lengths: Float[np.ndarray, "links"]


def link_points(surface: Surface, free: Bool[np.ndarray, "n"]) -> Graph:
    """Links the `free` points to their neighbours, and sparsely across the gaps in a scanned object."""
    rows = np.flatnonzero(free)
    hubs = rows[np.unique(voxel_ids(surface.points[rows], 0.4), return_index=True)[1]]
    far = query_tree(build_tree(surface.points[hubs]), surface.points[hubs], 9, 1.5)[:, 1:]
    near = surface.neighbours[rows, 1:7]
    first = np.concatenate([np.repeat(rows, near.shape[1]), np.repeat(hubs, far.shape[1])])
    second = np.concatenate([near.ravel(), np.append(hubs, len(free))[far].ravel()])
    keep = np.append(free, False)[second]
    first, second = first[keep], second[keep]
    lengths = np.linalg.norm(surface.points[first] - surface.points[second], axis=1)
    return _both_ways(len(free), first, second, lengths)


def link_rows(neighbours: Int[np.ndarray, "n k"], lengths: Float[np.ndarray, "n k"]) -> Graph:
    """Links each point to the points in its row."""
    count, k = neighbours.shape
    return _both_ways(count, np.repeat(np.arange(count), k), neighbours.ravel(), lengths.ravel())


@numba.njit(cache=True, nogil=True)
def _both_ways(count: int, first: Rows, second: Rows, lengths: Float[np.ndarray, "rows"]) -> Graph:
    starts = np.zeros(count + 1, np.int64)
    for link in range(len(first)):
        starts[first[link] + 1] += 1
        starts[second[link] + 1] += 1
    for i in range(count):
        starts[i + 1] += starts[i]
    graph, filled = Graph(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1])), starts.copy()
    for link in range(len(first)):
        for i, j in ((first[link], second[link]), (second[link], first[link])):
            graph.ends[filled[i]], graph.lengths[filled[i]] = j, lengths[link]
            filled[i] += 1
    return graph


@numba.njit(cache=True, nogil=True)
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


def split_surface(
    surface: Surface, graph: Graph, kinds: Int[np.ndarray, "n"], gap: float
) -> Int[np.ndarray, "n"]:
    """`components` with gaps of `gap` metres, or wider where the surface is sampled more sparsely."""
    return components(graph, kinds, np.maximum(gap, 1.5 * surface.spacing))


def links_of(graph: Graph, rows: Rows) -> Int[np.ndarray, "found"]:
    """The links that leave these rows."""
    counts = graph.starts[rows + 1] - graph.starts[rows]
    return np.repeat(graph.starts[rows] + counts - np.cumsum(counts), counts) + np.arange(counts.sum())


def members(groups: Int[np.ndarray, "n"], least: int = 1) -> list[Rows]:
    """The rows of each group that has at least `least`. Negative numbers are no group."""
    rows = np.flatnonzero(groups >= 0)
    sizes = np.bincount(groups[rows])
    rows, stops = rows[np.argsort(groups[rows], kind="stable")], np.cumsum(sizes)
    return [rows[stops[group] - sizes[group] : stops[group]] for group in np.flatnonzero(sizes >= least)]


@numba.njit(cache=True, nogil=True)
def diffuse(
    graph: Graph, ties: Float[np.ndarray, "links"], values: Float[np.ndarray, "n"]
) -> Float[np.ndarray, "n"]:
    """Each value averaged with those that it is linked to."""
    starts, ends, _ = graph
    result = np.empty(len(values))
    for i in range(len(values)):
        total, weight = 1e-3 * values[i], 1e-3
        for link in range(starts[i], starts[i + 1]):
            total += ties[link] * values[ends[link]]
            weight += ties[link]
        result[i] = total / weight
    return result
