"""LiDAR sweeps of a world of boxes, by a ray caster that shares no code with the package."""

from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """Stands on `centre` (x, y, z of its bottom) at time 0."""

    centre: tuple
    size: tuple
    velocity: tuple = (0, 0, 0)


class Sweep(NamedTuple):
    points: np.ndarray
    box: np.ndarray  # The index of the box that each point lies on.
    velocity: np.ndarray  # Over the ground.

    @property
    def ground(self):
        return self.box == 0


GROUND = Box((0, 0, -1), (2000, 2000, 1))
CAR, WALKER, LORRY = (4.4, 1.8, 1.5), (0.4, 0.5, 1.8), (14, 2.5, 4)


def street(seed=0, length=160):
    """The ground, then houses and posts on both sides of the x axis."""
    rng = np.random.default_rng(seed)
    places = [(x + rng.uniform(-2, 2), side) for x in range(-40, length - 40, 16) for side in (-1, 1)]
    houses = [Box((x, side * rng.uniform(16, 20), 0), (rng.uniform(7, 11), 8, 7)) for x, side in places]
    return [GROUND, *houses, *(Box((x + 5, side * 10.5, 0), (0.3, 0.3, 5)) for x, side in places)]


def scan(boxes, time=0.0, speed=0.0, beams=40, columns=900, height=1.8, elevations=(-22, 4)):
    """What a sensor that drives along x sees at this time, in its own frame, with 1 cm of noise."""
    up, around = np.meshgrid(np.radians(np.linspace(*elevations, beams)), np.arange(columns) + 0.3)
    up, around = up.ravel() + 1e-6, around.ravel() * 2 * np.pi / columns
    rays = np.column_stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
    depth, hit, inverse = np.full(len(rays), 70.0), np.full(len(rays), -1), 1 / rays.T
    for index, (centre, size, velocity) in enumerate(boxes):
        low = (
            centre + time * np.array(velocity) - np.multiply(size, (0.5, 0.5, 0)) - (speed * time, 0, height)
        )
        first, second = low[:, None] * inverse, (low + size)[:, None] * inverse
        enter, leave = np.minimum(first, second).max(axis=0), np.maximum(first, second).min(axis=0)
        nearer = (enter > 0) & (enter < leave) & (enter < depth)
        depth[nearer], hit[nearer] = enter[nearer], index
    depth += np.random.default_rng(abs(round(1000 * time))).normal(0, 0.01, len(depth))
    points, hit = (rays * depth[:, None])[hit >= 0], hit[hit >= 0]
    return Sweep(points, hit, np.array([box.velocity for box in boxes], float)[hit])


def true_flow(sweep, dt, speed):
    return dt * (sweep.velocity - (speed, 0, 0))


def error(flow, truth):
    return np.linalg.norm(flow - truth, axis=1).mean()
