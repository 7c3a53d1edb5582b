"""A road through time: what stands beside it, and who drives, rides and walks along it.

Places are given along the road and to its left, in metres. Our own lane is at 0.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.data.synthetic import clutter, props
from spflow_jax.data.synthetic.rays import BALL, BOX, CYLINDER
from spflow_jax.data.synthetic.street import LANE, roadside
from spflow_jax.data.synthetic.world import Part

BACKGROUND, CAR, OTHER_VEHICLE, PEDESTRIAN, CYCLIST = range(5)
SIGHT = 70.0  # Metres of road that are furnished before and behind the sensor.


class Course(NamedTuple):
    """An arc on the ground: where it starts, its curvature in 1/m, and the speed along it."""

    x: float
    y: float
    heading: float
    curvature: float = 0.0
    speed: float = 0.0
    acceleration: float = 0.0


class Swing(NamedTuple):
    """A part's to and fro: it slides by `reach` and turns by `angle` about y, times a sine."""

    reach: tuple[float, float, float] = (0.0, 0.0, 0.0)
    angle: float = 0.0
    frequency: float = 0.0
    phase: float = 0.0


class Actor(NamedTuple):
    """`swings` belong to the first parts; the others are fixed to the body."""

    parts: list[Part]
    course: Course
    category: int = BACKGROUND
    swings: tuple[Swing, ...] = ()
    is_ground: bool = False


def travelled(courses: Float[np.ndarray, "b 6"], time: float) -> Float[np.ndarray, "b 3"]:
    """The x, y and heading on each `Course` at a time. What brakes to a halt stays there."""
    x, y, heading, curvature, speed, acceleration = courses.T
    until = np.minimum(time, np.where(acceleration < 0, speed / np.maximum(-acceleration, 1e-9), np.inf))
    distance = speed * until + acceleration * until**2 / 2
    turn = curvature * distance
    chord = distance * np.sinc(turn / (2 * np.pi)) * np.exp(1j * (heading + turn / 2))
    return np.stack([x + chord.real, y + chord.imag, heading + turn], axis=1)


class Road(NamedTuple):
    """A road of constant curvature, which we drive from its origin for `duration` seconds."""

    curvature: float
    speed: float
    acceleration: float
    duration: float

    @property
    def extent(self) -> tuple[float, float]:
        return -SIGHT, SIGHT + self.duration * (self.speed + max(self.acceleration, 0) * self.duration / 2)

    def course(
        self, along: float, left: float, heading: float = 0.0, speed: float = 0.0, acceleration: float = 0.0
    ) -> Course:
        """A course that keeps its `heading` to the road."""
        turn = self.curvature * along
        place = along * np.sinc(turn / (2 * np.pi)) * np.exp(0.5j * turn) + 1j * left * np.exp(1j * turn)
        bend = np.cos(heading) * self.curvature / max(1 - self.curvature * left, 0.1)
        return Course(place.real, place.imag, turn + heading, bend, speed, acceleration)


def populate(rng: np.random.Generator, road: Road, untidy: np.random.Generator | None = None) -> list[Actor]:
    """Everything on and beside the road. `untidy` draws the clutter, and leaves the rest as it is."""
    left, right = int(rng.integers(0, 4)), int(rng.choice([0, 0, 1, 2]))
    junction = rng.uniform(8, 35) if road.speed < 13 and rng.random() < 0.5 else np.inf
    actors = [*_traffic(rng, road, left, right), *_cross_traffic(rng, road, junction)]
    for side, lanes in ((1, left), (-1, right)):
        kerb = (lanes + 0.5) * LANE + rng.uniform(0.5, 2)
        actors += _pavement(rng, road, side, kerb)
        for body in roadside(rng, side, kerb + rng.choice([0, 1, 3]), road.extent, road.speed / 15):
            along, across = body.pose.position[:2]
            if abs(along - junction) > 8 and not any(body.pose.shift):
                course = road.course(along, across, body.pose.turn[2])
                swings = _wind(rng, body.parts)
                actors.append(Actor(body.parts, course, BACKGROUND, swings, body.is_ground))
        if untidy:
            actors += _clutter(untidy, road, side, kerb)
    if untidy:
        actors = [
            actor._replace(parts=clutter.saloon(untidy))
            if actor.category == CAR and untidy.random() < 0.6
            else actor
            for actor in actors
        ]
    return actors


def _clutter(rng: np.random.Generator, road: Road, side: int, kerb: float) -> Iterator[Actor]:
    """Static things right beside the movers, and people who are far from the road or on it."""
    start, end = road.extent
    for prop, most, out, askew in (
        (clutter.junk, 0.4, 4, 3),
        (clutter.weeds, 0.3, 5, 0.3),
        (clutter.sapling, 0.2, 5, 3),
        (clutter.row, 0.12, 1.5, 0.1),
        (clutter.saloon, 0.1, 10, 1),
    ):
        for along in rng.uniform(start, end, rng.poisson((end - start) * rng.uniform(0, most))):
            left = side * (kerb + 0.4 + 2 * (prop is clutter.saloon) + rng.exponential(out))
            parts = prop(rng)
            yield Actor(parts, road.course(along, left, rng.normal(0, askew)), swings=_wind(rng, parts))
    for along in rng.uniform(start, end, rng.poisson((end - start) * rng.uniform(0, 0.06))):
        left, speed = side * rng.uniform(2.5, 30), rng.uniform(0.7, 1.9) * (rng.random() < 0.8)
        yield _person(rng, road.course(along, left, rng.uniform(0, 7), speed))


def _wind(rng: np.random.Generator, parts: list[Part]) -> tuple[Swing, ...]:
    """Foliage sways by a few centimetres, so that no two sweeps see the same leaves."""
    if len(parts) > 3 or parts[-1].fill == 1:
        return ()
    return tuple(
        Swing(tuple(rng.normal(0, 0.03, 3) * (part.fill < 1)), 0, rng.uniform(1, 4), rng.uniform(0, 7))
        for part in parts
    )


def _vehicle(rng: np.random.Generator, course: Course) -> Actor:
    parts = props.vehicle(rng)
    is_car = any(part.shape == BALL for part in parts)
    return Actor(parts, course, CAR if is_car else OTHER_VEHICLE)


def _person(rng: np.random.Generator, course: Course) -> Actor:
    """Legs and arms swing in step with the pace."""
    height, girth = rng.uniform(1.3, 1.95), rng.uniform(0.85, 1.3)
    stride, frequency, phase = min(0.3 * course.speed, 0.6), 0.6 + 0.25 * course.speed, rng.uniform(0, 7)
    parts, swings = [], []
    for side in (-1, 1):
        for top, length, width, out, way in ((0.5, 0.5, 0.17, 0.1, 1), (0.82, 0.38, 0.1, 0.27, -0.7)):
            centre, angle = (0, side * out * girth, (top - length / 2) * height), side * way * stride
            parts.append(Part(CYLINDER, centre, (width * girth, width * girth, length * height)))
            swings.append(Swing((-angle * length * height / 2, 0, 0), angle, frequency, phase))
    parts.append(Part(CYLINDER, (0, 0, 0.66 * height), (0.26 * girth, 0.42 * girth, 0.38 * height)))
    parts.append(Part(BALL, (0, 0, height - 0.12), (0.21, 0.18, 0.26)))
    if rng.random() < 0.3:  # A rucksack, a case or a pram.
        parts.append(
            Part(BOX, (float(rng.choice([-0.25, 0.5])), 0, rng.uniform(0.4, 1.1)), rng.uniform(0.2, 0.5, 3))
        )
    return Actor(parts, course, PEDESTRIAN, tuple(swings))


def _cyclist(rng: np.random.Generator, course: Course) -> Actor:
    lean, saddle, bulk = rng.uniform(0.1, 0.8), rng.uniform(0.85, 1.05), rng.choice([0.06, 0.06, 0.4])
    frequency, phase = rng.uniform(0.8, 1.4) * (course.speed > 0), rng.uniform(0, 7)
    neck = np.array([0.6 * np.sin(lean) - 0.25, 0, saddle + 0.6 * np.cos(lean)])
    parts = [Part(CYLINDER, (-0.1, 0.15 * side, 0.62), (0.17, 0.15, 0.75)) for side in (-1, 1)]
    parts += [
        Part(CYLINDER, np.add(neck, (-0.25, 0, saddle)) / 2, (0.28, 0.45, 0.65), (0, lean, 0)),
        Part(BALL, np.add(neck, (0.05, 0, 0.13)), (0.24, 0.2, 0.26)),
        Part(BOX, (0, 0, 0.6), (1.0, float(bulk), 0.5), fill=0.5),
        *(Part(CYLINDER, (0.25, y, saddle + 0.25), (0.09, 0.09, 0.55), (0, -0.7, 0)) for y in (-0.24, 0.24)),
        *(Part(CYLINDER, (x, 0, 0.34), (0.68, 0.68, 0.06), (np.pi / 2, 0, 0), 0.5) for x in (-0.55, 0.55)),
    ]
    return Actor(
        parts, course, CYCLIST, tuple(Swing((0, 0, 0.1 * s), 0.25 * s, frequency, phase) for s in (-1, 1))
    )


def _traffic(rng: np.random.Generator, road: Road, left: int, right: int) -> Iterator[Actor]:
    """A lane keeps one pace, give or take what its gaps allow. The leftmost lanes may be oncoming."""
    oncoming_from, gap = rng.integers(1, left + 2), rng.uniform(6, 50)
    for lane in range(-right, left + 1):
        oncoming, pace, acceleration = lane >= oncoming_from, road.speed, road.acceleration
        if oncoming or (lane and rng.random() < 0.6):
            paces = [0, rng.uniform(0.7, 5), rng.uniform(4, 16), rng.uniform(0.7, 1.2) * road.speed]
            pace = float(rng.choice(paces))
            acceleration = rng.normal(0, 0.5) * (pace > 0)
        start, end = road.extent
        along = start - (not oncoming) * pace * road.duration + rng.exponential(gap)
        while along < end + oncoming * pace * road.duration:
            speed = max(pace + rng.uniform(-1, 1) * min(1.5, 2 / road.duration), 0) * (pace > 0)
            build = _cyclist if 1.5 < speed < 9 and rng.random() < 0.15 else _vehicle
            actor = build(rng, Course(0, 0, 0, speed=speed))
            half = max(abs(part.centre[0]) + part.size[0] / 2 for part in actor.parts)
            if lane or abs(along + half) > half + 6:
                heading = oncoming * np.pi + rng.normal(0, min(0.04, 0.1 / road.duration))
                place = along + half, lane * LANE + rng.normal(0, 0.3)
                yield actor._replace(course=road.course(*place, heading, speed, acceleration))
            along += 2 * half + 3 + rng.exponential(gap)


def _cross_traffic(rng: np.random.Generator, road: Road, junction: float) -> Iterator[Actor]:
    """Those who cross our road or turn into it, on their way out of our lane."""
    if not np.isfinite(junction):
        return
    for left in rng.choice([-40, -29, -18, -7, 7, 18, 29, 40], rng.integers(1, 6), replace=False):
        way = np.sign(left) if road.speed > 0 else rng.choice([-1, 1])
        speed, turning = rng.uniform(0.7, 13), rng.random() < 0.4
        heading = way * np.pi / 2 + rng.normal(0, 0.08)
        course = road.course(junction + 2 * way, left, heading, speed, rng.normal(0, 0.7))
        bend = turning * rng.uniform(-1, 1) * min(0.12, 3 / speed**2, 1 / (speed * road.duration))
        build = _cyclist if speed < 7 and rng.random() < 0.25 else _vehicle
        yield build(rng, course._replace(curvature=bend))


def _pavement(rng: np.random.Generator, road: Road, side: int, kerb: float) -> Iterator[Actor]:
    """Cyclists along the kerb, and people who walk, run or stand, alone and in groups."""
    start, end = road.extent
    crowd = (end - start) * rng.choice([0.01, 0.04, 0.1]) * (1 if road.speed < 17 else 0.2)
    for along in rng.uniform(start, end, rng.poisson(crowd / 3)):
        heading, speed = int(rng.integers(2)) * np.pi, rng.uniform(1.5, 8) * (rng.random() < 0.85)
        yield _cyclist(rng, road.course(along, side * (kerb - rng.uniform(0, 0.6)), heading, speed))
    for along in rng.uniform(start, end, rng.poisson(crowd)):
        speed = float(rng.choice([0, rng.uniform(0.7, 1.9), rng.uniform(2, 3.5)], p=(0.3, 0.64, 0.06)))
        along_the_road = rng.random() < 0.6
        heading = int(rng.integers(2)) * np.pi + rng.normal(0, 0.1) if along_the_road else rng.uniform(0, 7)
        out = kerb + 0.3 + rng.exponential(2.5)
        for friend in range(rng.choice([1, 1, 1, 2, 3])):
            place = along + 0.8 * friend * np.sin(heading), side * out - 0.8 * friend * np.cos(heading)
            yield _person(rng, road.course(*place, heading, speed))
