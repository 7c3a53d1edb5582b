"""A street with traffic, seen from a moving car. Motions are those of a tenth of a second."""

from collections.abc import Callable, Iterator

import numpy as np

from spflow_jax.data.synthetic import props
from spflow_jax.data.synthetic.lidar import random_lidar
from spflow_jax.data.synthetic.rays import BOX
from spflow_jax.data.synthetic.world import Body, Part, Pose, Scene, World

LANE = 3.4

Prop = Callable[[np.random.Generator], list[Part]]


def street_scene(rng: np.random.Generator, points: int, whole: bool, beams: int | None, still: bool) -> Scene:
    lidar = random_lidar(rng, whole, beams)
    car = _own_car(rng, lidar.height)
    speed = float(np.linalg.norm(car.shift))
    extent = (-60.0 if lidar.half_view > 1.5 else -4.0, 60.0 if whole else 42.0)
    junction = rng.uniform(9, 30) if speed < 1.3 and rng.random() < 0.45 else np.inf
    left, right = int(rng.integers(0, 4)), int(rng.choice([0, 0, 1, 2]))
    bodies = [Body([Part(BOX, (0, 0, -0.5), (300, 300, 1))], is_ground=True)]
    for side, lanes in ((1, left), (-1, right)):
        verge = roadside(rng, side, (lanes + 0.5) * LANE + rng.uniform(0, 1.5), extent, speed)
        bodies += [body for body in verge if abs(body.pose.position[0] - junction) > 8]
    bodies += _traffic(rng, left, right, extent, speed)
    if np.isfinite(junction):
        bodies += _cross_traffic(rng, junction)
    world = World(bodies, car, rng, still)
    return world.scene(*(lidar.sweep(world, frame, points, rng) for frame in (0, 1)))


def _own_car(rng: np.random.Generator, height: float) -> Pose:
    """From standstill (and a rare reverse) through town and country speeds to 120 km/h."""
    low, high = ((0, 0), (-0.3, 0.3), (0.2, 1.7), (1.5, 3.3))[rng.choice(4, p=(0.13, 0.07, 0.68, 0.12))]
    speed = rng.uniform(low, high)
    turning = abs(speed) < 1 and rng.random() < 0.35
    yaw = speed * rng.uniform(-0.09, 0.09) if turning else min(speed, 1) * rng.normal(0, 0.004)
    heading = -np.sign(yaw) * rng.uniform(0, 0.6) if turning else rng.normal(0, 0.04)
    bumps = min(abs(speed), 0.7) * rng.choice([1, 1, 1, 2.5]) * rng.normal(0, (0.002, 0.0025, 0.015))
    course = heading + yaw * rng.uniform(0.5, 2)  # The sensor sits ahead of the axle that the car turns on.
    shift = (speed * np.cos(course), speed * np.sin(course), bumps[2])
    return Pose((0, 0, height), (*rng.normal(0, 0.005, 2), heading), shift, (bumps[0], bumps[1], yaw))


def _body(
    parts: list[Part], x: float, y: float, heading: float, speed: float = 0.0, yaw: float = 0.0
) -> Body:
    shift = (speed * np.cos(heading), speed * np.sin(heading), 0)
    return Body(parts, Pose((x, y, 0), (0, 0, heading), shift, (0, 0, yaw)))


def roadside(
    rng: np.random.Generator, side: int, kerb: float, extent: tuple[float, float], speed: float
) -> Iterator[Body]:
    """One side of the road, `kerb` metres from our lane, in stretches of differing character."""
    facing = 0.0 if side > 0 else np.pi
    in_town = rng.random() < (0.6 if speed < 1.2 else 0.2)

    def scatter(prop: Prop, count: int, span: tuple[float, float], near: float, far: float) -> Iterator[Body]:
        for x, y, heading in rng.uniform((span[0], near, 0), (span[1], far, 2 * np.pi), (count, 3)):
            yield _body(prop(rng), x, side * y, heading)

    if in_town and rng.random() < 0.5:
        across = rng.random() < 0.25
        for x in np.arange(extent[0] + rng.uniform(0, 5), extent[1], 2.7 if across else 5.8):
            if rng.random() < 0.65:
                heading = facing + across * np.pi / 2 + rng.normal(0, 0.05)
                yield _body(props.vehicle(rng), x, side * (kerb + 1 + 2 * across), heading)
        kerb += 2.2 + 3.5 * across
    start = extent[0]
    while start < extent[1]:
        length = rng.uniform(8, 22) if in_town else rng.uniform(15, 45)
        span, middle = (start, start + length), start + length / 2
        start += length
        if rng.random() < (0.7 if in_town else 0.1):
            house = props.building(rng, length - rng.choice([0, 3, 5]))
            yield _body(house, middle, side * (kerb + 1.5 + rng.exponential(6)), facing + rng.normal(0, 0.08))
        elif rng.random() < 0.45:
            slope = _body(props.bank(rng, length), middle, side * (kerb + rng.exponential(2)), facing)
            yield slope._replace(is_ground=True)
        if rng.random() < 0.35:
            yield _body(props.barrier(rng, length), middle, side * (kerb + 0.8 + rng.exponential(2)), facing)
        green = length * rng.choice([0.01, 0.05, 0.15, 0.4])
        yield from scatter(props.tree, rng.poisson(green), span, kerb + 1, kerb + 16)
        yield from scatter(props.bush, rng.poisson(green), span, kerb + 2.5, kerb + rng.uniform(4, 22))
        yield from scatter(props.pole, rng.poisson(length * rng.uniform(0.03, 0.2)), span, kerb, kerb + 4)
        if in_town:
            yield from scatter(props.clutter, rng.poisson(0.7), span, kerb + 1, kerb + 8)
            yield from scatter(props.vehicle, rng.poisson(0.4), span, kerb + 5, kerb + 20)
            for x in rng.uniform(*span, rng.poisson(0.4)):
                heading, pace = rng.uniform(0, 2 * np.pi), rng.uniform(0.06, 0.18)
                yield _body(props.person(rng), x, side * (kerb + rng.uniform(0, 2)), heading, pace)


def _traffic(
    rng: np.random.Generator, left: int, right: int, extent: tuple[float, float], speed: float
) -> Iterator[Body]:
    """Vehicles and cyclists in each lane, ours included. The leftmost lanes may be oncoming."""
    oncoming_from, gap = rng.integers(1, left + 2) if rng.random() < 0.4 else 1, rng.uniform(14, 70)
    for lane in range(-right, left + 1):
        oncoming = lane >= oncoming_from
        pace = rng.uniform(0.4, max(1.6, speed + 0.3)) if oncoming or speed < 0.2 else speed
        x = extent[0] + rng.exponential(gap) + 4
        while x < extent[1]:
            cycling = speed < 1.3 and rng.random() < 0.07
            parts = props.cyclist(rng) if cycling else props.vehicle(rng)
            length = 2 * max(abs(part.centre[0]) + part.size[0] / 2 for part in parts)
            own = (
                rng.uniform(0.3, 0.7)
                if cycling
                else max(pace + rng.normal(0, 0.22), 0) * (rng.random() > 0.08)
            )
            if lane or abs(x + length / 2) > length / 2 + 5:
                y, heading = lane * LANE + rng.normal(0, 0.3), oncoming * np.pi + rng.normal(0, 0.04)
                yield _body(parts, x + length / 2, y, heading, own, own * rng.normal(0, 0.006))
            x += length + 2 + rng.exponential(gap)


def _cross_traffic(rng: np.random.Generator, junction: float) -> Iterator[Body]:
    """Vehicles that cross our road `junction` metres ahead, or turn there."""
    for y in rng.choice(np.arange(-18, 19, 9), rng.integers(1, 4), replace=False) + rng.uniform(-3, 3):
        way, speed, turning = rng.choice([-1, 1]), rng.uniform(0.1, 1.3), rng.random() < 0.4
        heading = way * np.pi / 2 + rng.normal(0, 0.7 if turning else 0.08)
        yaw = turning * min(speed, 0.7) * rng.uniform(-0.1, 0.1)
        yield _body(props.vehicle(rng), junction - 2 * way, y, heading, speed, yaw)
