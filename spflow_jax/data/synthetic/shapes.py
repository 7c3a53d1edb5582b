"""Compound rigid shapes flying before a moving depth camera, at the scale of FlyingThings3D."""

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.data.synthetic.rays import BALL, BOX, CYLINDER
from spflow_jax.data.synthetic.world import Body, Hits, Part, Pose, Scene, World

_HALF_VIEW = np.array([0.457, 0.257])  # Tangents, sideways and upward.
_DEPTH_LIMIT = 35.0


def shapes_scene(rng: np.random.Generator, points: int, still: bool) -> Scene:
    pace = rng.uniform(0.3, 1.8)
    bodies = [_flyer(rng, pace) for _ in range(rng.integers(5, 22))]
    bodies += [_backdrop(rng) for _ in range(rng.integers(1, 9))]
    if rng.random() < 0.25:
        floor = Part(BOX, (25, 0, -rng.uniform(6, 11)), (60, 60, 1), rng.normal(0, 0.12, 3))
        bodies.append(Body([floor], is_ground=True))
    shake = rng.uniform(0.1, 1.6)
    camera = Pose(shift=rng.normal(0, 0.25 * shake, 3), spin=rng.normal(0, 0.018 * shake, 3))
    world = World(bodies, camera, rng, still)
    # Public depth camera data sets often keep only what both frames see; users' own scans do not.
    both_see = rng.random() < 0.75
    noise = rng.uniform(0, 0.002) if rng.random() < 0.25 else 0.0
    return world.scene(*(_photograph(world, frame, points, both_see, noise, rng) for frame in (0, 1)))


def _photograph(
    world: World, frame: int, points: int, both_see: bool, noise: float, rng: np.random.Generator
) -> Hits:
    """`points` random pixels with a depth in range. `noise` is relative to the distance."""
    batches, found, tried = [], 0, 0
    while found < points and tried < 40 * points:
        count = int(min(1.1 * (points - found) * tried / (found + 1), 10 * points)) + points // 8 + 64
        directions = np.column_stack([np.ones(count), rng.uniform(-1, 1, (count, 2)) * _HALF_VIEW])
        directions /= _lengths(directions)[:, None]
        distances, parts = world.distances(frame, directions)
        rows = np.flatnonzero(distances * directions[:, 0] < _DEPTH_LIMIT)
        hits = Hits(directions[rows] * distances[rows, None], parts[rows])
        if both_see:
            hits = hits.take(_visible(world, 1 - frame, world.carried(frame, hits)))
        batches.append(hits)
        found, tried = found + len(hits.parts), tried + count
    positions, parts = (np.concatenate(field)[:points] for field in zip(*batches, strict=True))
    return Hits(positions * rng.normal(1, noise, (len(parts), 1)), parts)


def _visible(world: World, frame: int, points: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, "n"]:
    distances = _lengths(points)
    depth, sideways, upward = points.T
    in_view = (np.abs(sideways) < _HALF_VIEW[0] * depth) & (np.abs(upward) < _HALF_VIEW[1] * depth)
    unblocked = world.distances(frame, points / distances[:, None])[0] > distances - 0.01
    return in_view & (depth < _DEPTH_LIMIT) & unblocked


def _lengths(vectors: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n"]:
    return np.sqrt(np.einsum("ni,ni->n", vectors, vectors))


def _placed(rng: np.random.Generator, depth: float) -> Pose:
    position = depth * np.array([1, *rng.uniform(-1.05, 1.05, 2) * _HALF_VIEW])
    return Pose(position, rng.normal(0, 1.5, 3))


def _flyer(rng: np.random.Generator, pace: float) -> Body:
    build = (_furniture, _furniture, _shelves, _stalk, _craft, _jumble)[rng.integers(6)]
    scale = rng.uniform(1.8, 5.0)
    parts = [
        part._replace(centre=np.multiply(part.centre, scale), size=np.multiply(part.size, scale))
        for part in build(rng)
    ]
    shift = rng.normal(0, 0.5 * pace, 3) * rng.uniform(0.4, 1.5)
    spin = rng.normal(0, 0.1 * pace, 3) * rng.uniform(0.2, 1.5)
    return Body(parts, _placed(rng, rng.triangular(8, 14, 34))._replace(shift=shift, spin=spin))


def _backdrop(rng: np.random.Generator) -> Body:
    """A large static thing that only the camera's motion moves: a block, a column, a dome or a pipe."""
    depth = rng.uniform(20, 42)
    size = rng.uniform(0.08, 0.42, 3) * depth
    if rng.random() < 0.75:
        parts = [Part((BOX, BOX, CYLINDER, BALL)[rng.integers(4)], (0, 0, 0), size)]
    else:
        radius, step = 0.7 * size[0], 2 * np.pi / 16
        parts = [
            Part(BOX, (radius * np.cos(a), radius * np.sin(a), 0), (0.4, radius * step, size[2]), (0, 0, a))
            for a in step * np.arange(rng.integers(8, 17))
        ]
    return Body(parts, _placed(rng, depth))


def _furniture(rng: np.random.Generator) -> list[Part]:
    """A table, and with a back and arms a chair, a bench or a sofa."""
    width, depth, height = rng.uniform(0.4, 1.0), rng.uniform(0.35, 0.6), rng.uniform(0.15, 0.6)
    board, leg = rng.uniform(0.02, 0.2), rng.uniform(0.025, 0.08)
    parts = [Part(BOX if rng.random() < 0.8 else CYLINDER, (0, 0, 0), (width, depth, board))]
    sides = (leg - width) / 2, (width - leg) / 2
    parts += [
        Part(BOX, (x, y * (depth - leg) / 2, -height / 2), (leg, leg, height)) for x in sides for y in (-1, 1)
    ]
    if rng.random() < 0.65:
        back, slats = rng.uniform(0.25, 0.6), rng.choice([1, 1, 3, 5])
        slat = (width if slats == 1 else leg, board, back)
        places = np.linspace(*sides, slats) if slats > 1 else [0.0]
        parts += [Part(BOX, (x, depth / 2, back / 2), slat) for x in places]
        parts.append(Part(BOX, (0, depth / 2, back), (width, board, 2 * leg)))
        if rng.random() < 0.5:
            parts += [Part(BOX, (x, 0, 0.15), (board, depth, rng.uniform(0.04, 0.3))) for x in sides]
    return parts


def _shelves(rng: np.random.Generator) -> list[Part]:
    width, depth, height = rng.uniform(0.4, 0.9), rng.uniform(0.05, 0.4), rng.uniform(0.4, 1.0)
    levels = np.linspace(-height / 2, height / 2, rng.integers(2, 6))
    parts = [Part(BOX, (0, 0, z), (width, depth, 0.03)) for z in levels]
    parts += [Part(BOX, (x * width / 2, 0, 0), (0.03, depth, height)) for x in (-1, 1)]
    return parts + [Part(BOX, (0, depth / 2, 0), (width, 0.02, height))] * rng.integers(2)


def _stalk(rng: np.random.Generator) -> list[Part]:
    """A lamp, a stool or a guitar: a rod with something at each end."""
    rod = rng.uniform(0.02, 0.08)
    ends = [Part(int(rng.integers(3)), (0, 0, z), rng.uniform((0.15, 0.15, 0.03), 0.5)) for z in (-0.5, 0.5)]
    return [Part(CYLINDER, (0, 0, 0), (rod, rod, 1)), *ends]


def _craft(rng: np.random.Generator) -> list[Part]:
    """A hull with fins, as of a plane, a boat or a car."""
    hull = Part(int(rng.integers(3)), (0, 0, 0), (*rng.uniform(0.12, 0.45, 2), 1.2))
    return [hull] + [
        Part(BOX, (0, 0, rng.uniform(-0.5, 0.5)), rng.uniform((0.3, 0.02, 0.08), (1.1, 0.1, 0.3)), (0, 0, a))
        for a in rng.integers(2, size=rng.integers(1, 4)) * np.pi / 2
    ]


def _jumble(rng: np.random.Generator) -> list[Part]:
    return [
        Part(int(rng.integers(3)), rng.normal(0, 0.15, 3), rng.uniform(0.04, 0.75, 3), rng.normal(0, 1, 3))
        for _ in range(rng.integers(1, 7))
    ]
