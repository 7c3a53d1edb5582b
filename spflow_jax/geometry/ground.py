"""Finding the ground, whichever way is up. Lengths are in metres."""

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.levelling import THICKNESS, level_frame
from spflow_jax.geometry.rigid import Points
from spflow_jax.geometry.voxels import voxel_downsample
from spflow_jax.types import valid_rows

_CELL = 0.5
_CORE = 55.0  # From the middle of the scene, cells have that size for at least so far.
_MOST_CELLS = 1024  # Along a side of the grid. A wider scene gets larger cells.
_HEADROOM = 1.5  # Branches and ceilings above this do not hide the ground below them.
_STEP, _SLOPE = 0.1, 0.25  # Ground differs in height by at most a step plus a slope.
_FAR_SLOPE = 0.04  # Where no ground shows in between.
_BESIDE = 1.5  # Bare ground this near shows how high the ground is.
_COVERED = 12  # Points in a cell: more than one scan line leaves there.
_WIDE = 30  # Cells: more than the roof of a car covers.
_CEILING = 0.2  # The share of a cloud at its very top, at least.
Grid = Float[np.ndarray, "rows columns"]


def find_ground(points: Points) -> Bool[np.ndarray, "n"]:
    """Which points lie on the ground. None do if the cloud shows no ground."""
    ground, valid = np.zeros(len(points), bool), valid_rows(points)
    if valid.any():
        middle = np.median(points[valid][::16], axis=0).astype(np.float64)
        points, voxels = voxel_downsample(points[valid] - middle * (np.abs(middle).max() > 1000), 0.1)
        if (level := level_frame(points)) is not None:
            ground[valid] = ground_heights(level.apply(points))[1][voxels]
    return ground


def ground_heights(points: Points) -> tuple[Float[np.ndarray, "n"], Bool[np.ndarray, "n"]]:
    """For 0.1 m voxels in a `level_frame`, each one's height above the ground, and whether it is ground.

    Bare ground is flat, and lies on the main plane or in wide patches that rise no more steeply than a road.
    Elsewhere the ground is as high as the nearest bare ground.
    """
    start, low, middle, high, end = np.quantile(points[::8, :2], (0.002, 0.03, 0.5, 0.97, 0.998), axis=0)
    # The few far points would make most of the grid, so they share cells four times as wide.
    core = np.array([np.minimum(low, middle - _CORE), np.maximum(high, middle + _CORE)])
    start, end = (0.25 * bound + 0.75 * bound.clip(*core) for bound in (start, end))
    size = max(_CELL, (end - start).max() / _MOST_CELLS)
    rows, columns = ((end - start) / size).astype(int) + 3
    cells, spots, bottom, top, counts = _occupy(points, core, start - size, size, rows, columns)
    flat = top - bottom < THICKNESS
    surface = np.where(flat, (bottom + top) / 2, np.inf)
    patches = _patches(surface)
    sizes = np.bincount(patches.ravel())[patches]
    wide = flat & (sizes >= _WIDE)
    # One scan line across a far car is flat too, but has higher ones beside it.
    flat &= (counts >= _COVERED) | _clear_around(surface, top)
    if (raised := wide & (surface > 1)).any():
        # A ceiling has walls reaching down around it, and a scan line along a facade has others above it.
        lowest = _envelope(np.where(top < 1e9, bottom, np.inf), _SLOPE * size)[0]
        covered = np.bincount(cells, points[:, 2] > top.ravel()[cells], top.size).reshape(top.shape) > 0
        covered |= np.bincount(patches.ravel(), covered.ravel())[patches] > sizes / 3
        wide &= ~(raised & (covered | (surface > lowest + 1)))
    bare = wide | (flat & (np.abs(surface) < THICKNESS))
    sure = wide if wide.any() else bare
    distance, nearest = _envelope(np.where(sure, 0, np.inf), size)
    heights = np.where(sure, surface, 0).ravel()[nearest]
    # What lies lower than a road can fall from there is a reflection.
    direct = (top < 1e9) & (bottom > heights - THICKNESS - _SLOPE * np.maximum(distance - _BESIDE, 0))
    # Far away the ground is short arcs of scan rings. Each joins if it is level with the ground before it.
    bare |= flat & (np.abs(surface - heights) < _STEP + _FAR_SLOPE * np.minimum(distance, 20))
    bare &= surface < _envelope(np.where(bare, surface, np.inf), _SLOPE * size)[0] + THICKNESS
    distance, nearest = _envelope(np.where(bare, 0, np.inf), size)
    # Where a road falls away unseen, the lowest returns around bound it.
    lowest = _envelope(np.where(direct, bottom, np.inf), _SLOPE * size)[0] + _STEP
    heights = np.minimum(np.where(bare, surface, 0).ravel()[nearest], lowest)
    above = points[:, 2] - np.where(bare, surface, heights).ravel()[cells]
    if sizes[bare].max(initial=0) < _WIDE / 3:
        # Mere tufts mean that the ground was cut away, unless the sensor looks up at a ceiling.
        if np.median(above) < _HEADROOM:
            return above, np.zeros(len(points), bool)
        level = points[:, 2].copy()
        if (
            level > np.quantile(level, 0.95) - 2 * THICKNESS
        ).mean() > _CEILING:  # Under that, a floor is flat.
            return level, (level < THICKNESS / 2) & ~_feet(level, cells, spots, rows * columns)
    # Under or beside something that stands, low points are ground only if bare ground shows close by.
    thickness = np.where(flat, THICKNESS, np.where(distance <= _BESIDE, THICKNESS / 2, -np.inf))
    ground = above < thickness.ravel()[cells]
    return above, ground & ~_feet(above, cells, spots, rows * columns)


@kernel
def _occupy(
    points: Points,
    core: Float[np.ndarray, "2 2"],
    corner: Float[np.ndarray, "2"],
    size: float,
    rows: int,
    columns: int,
) -> tuple[Int[np.ndarray, "n"], Int[np.ndarray, "n"], Grid, Grid, Int[np.ndarray, "rows columns"]]:
    """Each point's cell and its spot among 5 × 5 there, and each cell's bottom, top and count of low points.

    The cells of the rim stay empty.
    """
    cells, spots = np.empty(len(points), np.int64), np.empty(len(points), np.int64)
    bottom, top = np.full(rows * columns, -1e9), np.full(rows * columns, 1e9)
    for i in range(len(points)):
        u = 0.25 * points[i, 0] + 0.75 * min(max(points[i, 0], core[0, 0]), core[1, 0])
        v = 0.25 * points[i, 1] + 0.75 * min(max(points[i, 1], core[0, 1]), core[1, 1])
        x = int(5 * min(max((u - corner[0]) / size, 1.0), rows - 1.01))
        y = int(5 * min(max((v - corner[1]) / size, 1.0), columns - 1.01))
        cell = cells[i] = x // 5 * columns + y // 5
        spots[i] = x % 5 * 6 + y % 5
        bottom[cell] = top[cell] = points[i, 2] if top[cell] == 1e9 else min(bottom[cell], points[i, 2])
    low, high = np.zeros(rows * columns, np.int32), np.zeros(rows * columns, np.int32)
    for i in range(len(points)):
        rise = points[i, 2] - bottom[cells[i]]
        low[cells[i]] += rise < THICKNESS
        high[cells[i]] += THICKNESS <= rise < _HEADROOM
    for i in range(len(points)):
        # A flake or two above many points is snow or dust.
        is_speck = high[cells[i]] <= min(2, low[cells[i]] // 4)
        if points[i, 2] < bottom[cells[i]] + (THICKNESS if is_speck else _HEADROOM):
            top[cells[i]] = max(top[cells[i]], points[i, 2])
    return cells, spots, bottom.reshape(rows, columns), top.reshape(rows, columns), low.reshape(rows, columns)


@kernel
def _clear_around(surface: Grid, top: Grid) -> Bool[np.ndarray, "rows columns"]:
    """The cells of finite height that no neighbour rises above."""
    clear = surface < np.inf
    for row in range(1, len(top) - 1):
        for column in range(1, top.shape[1] - 1):
            if clear[row, column]:
                for step in range(9):
                    rise = top[row + step // 3 - 1, column + step % 3 - 1] - surface[row, column]
                    clear[row, column] &= not THICKNESS < rise < 2 * _HEADROOM
    return clear


@kernel
def _patches(surface: Grid) -> Int[np.ndarray, "rows columns"]:
    """Numbers the groups of touching cells of about one height from 1. Cells of infinite height get 0."""
    rows, columns = surface.shape
    heights = surface.reshape(-1)
    patches, pending, count = np.zeros(len(heights), np.int64), np.empty(len(heights), np.int64), 0
    for seed in range(len(heights)):
        if patches[seed] or heights[seed] == np.inf:
            continue
        count += 1
        patches[seed], pending[0], depth = count, seed, 1
        while depth:
            depth -= 1
            cell = pending[depth]
            for step in range(9):
                other = cell + (step // 3 - 1) * columns + step % 3 - 1
                if not patches[other] and abs(heights[other] - heights[cell]) < THICKNESS:
                    patches[other], pending[depth] = count, other
                    depth += 1
    return patches.reshape(rows, columns)


@kernel
def _envelope(values: Grid, slope: float) -> tuple[Grid, Int[np.ndarray, "rows columns"]]:
    """For each cell, the least value plus `slope` for each cell of distance, and the cell that gives it."""
    rows, columns = values.shape
    least, origins = values.copy(), np.arange(values.size).reshape(rows, columns)
    for way in (1, -1):
        for number in range(1, rows):
            row = number if way == 1 else rows - 1 - number
            own, own_origins = least[row], origins[row]
            for side in range(3):  # From the row before, in loops that vectorise.
                before, givers = least[row - way, side:], origins[row - way, side:]
                rise = slope * (1.0 if side == 1 else 1.4)
                for i in range(columns - 2):
                    value = before[i] + rise
                    own_origins[i + 1] = givers[i] if value < own[i + 1] else own_origins[i + 1]
                    own[i + 1] = min(value, own[i + 1])
            best, giver = np.inf, 0
            for step in range(columns):
                column = np.uint64(step if way == 1 else columns - 1 - step)
                giver = giver if best + slope < own[column] else own_origins[column]
                best = min(best + slope, own[column])
                own[column], own_origins[column] = best, giver
    return least, origins


@kernel
def _feet(
    above: Float[np.ndarray, "n"], cells: Int[np.ndarray, "n"], spots: Int[np.ndarray, "n"], count: int
) -> Bool[np.ndarray, "n"]:
    """A low point with more points straight above it is the foot of a wheel, a leg or a wall."""
    legs, feet = np.zeros(count, np.int64), np.empty(len(above), np.bool_)
    for i in range(len(above)):
        if THICKNESS <= above[i] < 3 * THICKNESS:
            legs[cells[i]] |= 1 << spots[i]
    for i in range(len(above)):
        feet[i] = legs[cells[i]] >> spots[i] & 1
    return feet
