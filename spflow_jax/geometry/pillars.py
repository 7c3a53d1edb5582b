"""A sweep as pillars of a few oriented samples each, and tiles of neighbouring pillars.

A pillar holds the same number of samples however densely it was scanned, so a far pedestrian keeps
nearly every point and a near wall costs no more than a far one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy import ndimage

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.normals import fit_planes
from spflow_jax.geometry.rigid import Points
from spflow_jax.geometry.voxels import voxel_downsample
from spflow_jax.types import HostOrDevice

WIDTH, STOREY = 0.6, 2.3  # Metres. Two storeys keep a tree's crown apart from the car below it.
SOURCE_SAMPLES, TARGET_SAMPLES = 8, 16
SOURCE_PILLARS, TARGET_PILLARS = 96, 160  # In a tile.
TILE_RADIUS = 12.0  # Metres, at most.
WELL_INSIDE = 0.3  # Of centrality. Nearer to the rim, a pillar lacks neighbours and partners.
_FINEST = 0.05  # Metres between samples.


class Pillars(NamedTuple):
    """`p` pillars of `s` samples, in a levelled frame with z up. Metres.

    A sample stands for the `counts` points nearest to it, and a count of 0 marks padding.
    `spreads` are the standard deviations of the surface around it: across it first, then along it.
    `sight` is the share of its points that the other scan sees through, sees again, and cannot see
    behind something nearer; all are 0 where the other scan has no ray. `misfit` is how badly its points lie
    on the other scan if they stand still, from 0 to 1: by the surfels' cost, and by plain distance.
    """

    points: Float[HostOrDevice, "*batch p s 3"]
    normals: Float[HostOrDevice, "*batch p s 3"]
    spreads: Float[HostOrDevice, "*batch p s 3"]
    sight: Float[HostOrDevice, "*batch p s 3"]
    misfit: Float[HostOrDevice, "*batch p s 2"]
    heights: Float[HostOrDevice, "*batch p s"]  # Above the ground.
    counts: Float[HostOrDevice, "*batch p s"]
    slopes: Float[HostOrDevice, "*batch p 2"]  # Of the ground there, along x and y.
    centroids: Float[HostOrDevice, "*batch p 2"]  # Of all its points, from its first sample.

    def take(self, tiles: Sequence[Int[np.ndarray, "_"]], size: int) -> "Pillars":
        """The pillars of these tiles one after another, each tile padded with empty ones to `size`."""
        rows = padded(tiles, size)
        taken = Pillars._make(field[rows].astype(np.float32, copy=False) for field in self)
        taken.counts[(np.arange(size) >= np.array([len(tile) for tile in tiles])[:, None]).ravel()] = 0
        return taken

    @property
    def places(self) -> Float[np.ndarray, "p 2"]:
        return np.array(self.points[:, 0, :2], order="C")

    @property
    def change(self) -> Float[np.ndarray, "p"]:
        """How much of each pillar the other scan does not see again."""
        through, cost = (field[..., 0].astype(np.float32) for field in (self.sight, self.misfit))
        return (through + 0.4 * cost**2).sum(axis=1)


def padded(tiles: Sequence[Shaped[np.ndarray, "_"]], size: int) -> Shaped[np.ndarray, "rows"]:
    """The tiles' values one after another, each tile filled up to `size` with its first."""
    rows = np.empty((len(tiles), size), tiles[0].dtype)
    for place, tile in zip(rows, tiles, strict=True):
        place[: len(tile)], place[len(tile) :] = tile, tile[0]
    return rows.ravel()


def make_pillars(
    points: Points,
    heights: Float[np.ndarray, "n"],
    evidence: Float[np.ndarray, "n 5"],
    ground: Points,
    samples: int,
) -> tuple[Pillars, Int[np.ndarray, "p s"], Int[np.ndarray, "n"]]:
    """The pillars of one or more points, each sample's row in `points`, and each point's flat sample index.

    `heights` and `evidence` (`sight`, then `misfit`) are each point's, as in `Pillars`. `ground` is the
    points of the ground, if any.
    """
    cells = np.floor(points[:, :2] / WIDTH).astype(np.int64)
    keys = (cells[:, 0] * 2**24 + cells[:, 1]) * 2 + (heights > STOREY)
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys.min() - 1, append=keys.max() + 1))
    points = np.ascontiguousarray(points, np.float64)
    rows, sample_of = _farthest_samples(points, order, starts, TARGET_SAMPLES, samples)

    # Surfaces are fitted to evenly spread samples, because a point's own neighbours lie on one scan line.
    surface = points[rows[rows >= 0]]
    rows = rows[:, :samples]
    real = rows >= 0
    rows = np.where(real, rows, rows[:, :1])
    normals, variances = np.zeros((2, *rows.shape, 3), np.float32)
    around = query_tree(build_tree(surface), points[rows[real]], 10, 0.8)
    normals[real], variances[real] = fit_planes(surface, around)

    counts = np.bincount(sample_of, minlength=rows.size).reshape(rows.shape)
    seen = np.stack([np.bincount(sample_of, column, rows.size) for column in evidence.T], axis=1)
    shares = seen.reshape(*rows.shape, -1) / np.maximum(counts, 1)[..., None]
    feet = points[rows[:, 0]] - heights[rows[:, :1]] * (0, 0, 1)
    centroids = np.add.reduceat(points[order, :2], starts[:-1]) / np.diff(starts)[:, None] - feet[:, :2]
    of_samples = points[rows], normals, np.sqrt(variances), *np.dsplit(shares, [3]), heights[rows], counts
    fields = *of_samples, _slopes(feet, ground), centroids
    return Pillars._make(field.astype(np.float32) for field in fields), rows, sample_of


def _slopes(feet: Points, ground: Points) -> Float[np.ndarray, "p 2"]:
    """A plane's fit to the nearest ground. It is level in a direction that a lone scan ring leaves open."""
    if not len(ground):
        return np.zeros((len(feet), 2))
    # Wide enough that a kerb or a camber hardly shows.
    patches, (places, place_of) = voxel_downsample(ground, 2.0)[0], voxel_downsample(feet, 2.0)
    near = patches[query_tree(build_tree(patches), places, min(16, len(patches)), np.inf)]
    near -= near.mean(axis=1, keepdims=True)
    moments = near.mT @ near
    slopes = np.linalg.solve(moments[:, :2, :2] + 8 * np.eye(2), moments[:, :2, 2:])[..., 0]
    return slopes.clip(-0.15, 0.15)[place_of]


@kernel
def _farthest_samples(
    points: Points, order: Int[np.ndarray, "n"], starts: Int[np.ndarray, "p+1"], most: int, kept: int
) -> tuple[Int[np.ndarray, "p most"], Int[np.ndarray, "n"]]:
    """Farthest point sampling in each pillar (-1 for none), and each point's nearest of the first `kept`."""
    rows, sample_of = np.full((len(starts) - 1, most), -1), np.empty(len(points), np.int64)
    ordered, gaps = points[order], np.full(len(points), np.inf)
    for pillar in range(len(rows)):
        start, stop = starts[pillar], starts[pillar + 1]
        pick = start + np.argmax(ordered[start:stop, 2])
        for slot in range(most):
            rows[pillar, slot] = order[pick]
            x, y, z, widest = ordered[pick, 0], ordered[pick, 1], ordered[pick, 2], 0.0
            for i in range(start, stop):
                gap = (ordered[i, 0] - x) ** 2 + (ordered[i, 1] - y) ** 2 + (ordered[i, 2] - z) ** 2
                if gap < gaps[i]:
                    gaps[i] = gap
                    if slot < kept:
                        sample_of[order[i]] = pillar * kept + slot
                if gaps[i] > widest:
                    pick, widest = i, gaps[i]
            if widest < _FINEST**2:
                break
    return rows, sample_of


def clumps(points: Points, width: float) -> Int[np.ndarray, "n"]:
    """Numbers the groups of points, near the origin, in touching cells of this width, seen from above."""
    cells = (points[:, :2] // width).astype(int)
    cells -= cells.min(axis=0, initial=0)
    grid = np.zeros(cells.max(axis=0, initial=0) + 1, bool)
    grid[*cells.T] = True
    return ndimage.label(grid, np.ones((3, 3)))[0][*cells.T]


class Cut(NamedTuple):
    """A tile, as rows of the two scans' pillars, nearest to its middle first."""

    source: Int[np.ndarray, "k"]
    target: Int[np.ndarray, "l"]
    centrality: Float[np.ndarray, "k"]  # 1 at the seed, falling to 0 at the rim.


def cut_tiles(source: Pillars, target: Pillars, seeds: Int[np.ndarray, "t"]) -> list[Cut]:
    """The tile around each of these source pillars."""
    places, goals = source.places, target.places
    return [Cut(*_cut(places, goals, seed)) for seed in seeds]


def cover(source: Pillars, target: Pillars, wanted: Int[np.ndarray, "k"]) -> list[Cut]:
    """Tiles that have each `wanted` source pillar well inside one of them. Early ones get a tile's middle."""
    places, goals = source.places, target.places
    covered: Bool[np.ndarray, "p"] = np.zeros(len(places), bool)
    tiles = []
    for seed in wanted.tolist():
        if not covered[seed]:
            tiles.append(tile := Cut(*_cut(places, goals, seed)))
            covered[tile.source[tile.centrality > WELL_INSIDE]] = True
    return tiles


def partition(source: Pillars, target: Pillars) -> list[Cut]:
    """The fewest tiles that hold each source pillar once: the leaves of a KD-tree. They have no middle."""
    places, goals = source.places, target.places

    def split(rows: Int[np.ndarray, "k"]) -> list[Cut]:
        own = places[rows].T.copy()
        low, high = own.min(axis=1), own.max(axis=1)
        if len(rows) <= SOURCE_PILLARS:
            return [Cut(rows, _nearest(goals, low, high, TARGET_PILLARS, np.inf)[0], np.ones(len(rows)))]
        half = -(-len(rows) // (2 * SOURCE_PILLARS)) * SOURCE_PILLARS
        rows = rows[np.argpartition(own[(high - low).argmax()], half)]
        return split(rows[:half]) + split(rows[half:])

    return split(np.arange(len(places)))


@kernel
def _cut(
    places: Float[np.ndarray, "p 2"], goals: Float[np.ndarray, "q 2"], seed: int
) -> tuple[Int[np.ndarray, "k"], Int[np.ndarray, "l"], Float[np.ndarray, "k"]]:
    middle = places[seed]
    rows, squared = _nearest(places, middle, middle, SOURCE_PILLARS, TILE_RADIUS)
    rim = WIDTH + (np.sqrt(squared[-1]) if len(rows) == SOURCE_PILLARS else TILE_RADIUS)
    return rows, _nearest(goals, middle, middle, TARGET_PILLARS, np.inf)[0], 1 - squared / rim**2


@kernel
def _nearest(
    places: Float[np.ndarray, "p 2"],
    low: Float[np.ndarray, "2"],
    high: Float[np.ndarray, "2"],
    most: int,
    radius: float,
) -> tuple[Int[np.ndarray, "k"], Float[np.ndarray, "k"]]:
    """At most `most` rows within `radius` of a box, nearest first, and their squared distances."""
    squared, reach = np.empty(len(places), np.float32), 2.0
    for row in range(len(places)):
        x, y = places[row, 0], places[row, 1]
        squared[row] = max(low[0] - x, x - high[0], 0) ** 2 + max(low[1] - y, y - high[1], 0) ** 2
    while reach < radius and (squared < reach**2).sum() < min(most, len(places)):
        reach *= 1.3  # So that only a few are sorted.
    rows = np.flatnonzero(squared < min(reach, radius) ** 2)
    rows = rows[np.argsort(squared[rows])[:most]]
    return rows, squared[rows]
