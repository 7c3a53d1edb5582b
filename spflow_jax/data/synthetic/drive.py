"""Generated LiDAR logs: whole sweeps in the sensor's frame (x forward, z up), with the truth."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from spflow_jax.data.synthetic.artefacts import with_artefacts
from spflow_jax.data.synthetic.rays import BOX, cast
from spflow_jax.data.synthetic.town import Actor, Course, Road, Swing, populate, travelled
from spflow_jax.data.synthetic.world import Part, affine
from spflow_jax.errors import SpflowError
from spflow_jax.types import Cloud, Vectors

_RANGE = 80.0
_SLAB = 20.0  # Metres of ground with one grade.
_LEAF_DEPTH = 0.12  # Metres of range noise in foliage, at most.
_MOVING = 0.5  # m/s.
# Elevations in degrees, at even steps through a sensor's beams, and the beam counts that have them.
_PATTERNS = (
    ((2.4, -8.3, -24.3), (64,)),
    ((15, 3, 1.2, 0, -1.3, -2.7, -4.5, -9, -25), (32, 40, 64)),
    ((10.7, -30.7), (32,)),
    ((2.4, -1, -5, -10, -17.6), (64,)),
    ((17, -20), (16, 64, 128)),
)


class Sweep(NamedTuple):
    """A sweep, and the truth about each of its points until the next one. Metres and seconds.

    `pose` maps the sensor's frame at `time` to the world, and `ego_motion` to the next sweep's frame.
    `deskewed` is the cloud in that frame (only a rolling shutter changes it), and `flow` starts there.
    Flow includes the ego motion and is a whole body's, as boxes give it: a limb's swing is not in it.
    `instance` numbers the bodies, and is 0 for background. `category` is 0 background, 1 car,
    2 other vehicle, 3 pedestrian, 4 cyclist. `moving` is 0.5 m/s or more.
    """

    cloud: Cloud
    time: float
    pose: Float[np.ndarray, "4 4"]
    ego_motion: Float[np.ndarray, "4 4"]
    deskewed: Vectors
    flow: Vectors
    instance: Int[np.ndarray, "n"]
    category: Int[np.ndarray, "n"]
    moving: Bool[np.ndarray, "n"]
    ground: Bool[np.ndarray, "n"]


def generate_log(
    seed: int,
    sweeps: int = 10,
    *,
    rate: float | None = None,
    beams: int | None = None,
    columns: int | None = None,
    speed: float | None = None,
    still: bool = False,
    rolling_shutter: bool = False,
    yaw_acceleration: float = 0.0,
    untidy: bool = False,
) -> Iterator[Sweep]:
    """The sweeps of one drive, cast as they are asked for. What is left as None is drawn from the seed.

    `rate` is in Hz, and `speed` is the sensor's in m/s. A sweep has at most `beams` × `columns` points.
    With `still`, nothing moves but the sensor. With `rolling_shutter`, each column is cast at its own time,
    which `cloud.times` gives. `yaw_acceleration`, in degrees a second squared, swings the sensor about
    its vertical: one way for half a second, then the other. `untidy` adds what real logs have: ragged and
    repetitive clutter, and returns that are lost, mirrored or mixed. Their flow is that of the part they met.
    """
    if sweeps < 1 or any(value is not None and value <= 0 for value in (rate, beams, columns)):
        raise SpflowError("A generated log needs a positive number of sweeps, rate, beams and columns.")
    rng = np.random.default_rng([seed, 2])
    drawn_rate, drawn_speed = rng.choice([2, 5, 10, 20], p=(0.03, 0.25, 0.62, 0.1)), _speed(rng)
    dt = 1 / (rate or drawn_rate)
    sensor = _sensor(rng, beams, columns)
    road = _road(rng, drawn_speed if speed is None else speed, sweeps * dt, steady=speed is not None)
    extras = np.random.default_rng([seed, 4]) if untidy else None
    town = _Town(rng, road, sensor.height, still, np.radians(yaw_acceleration), extras)
    return (
        _sweep(town, sensor, index * dt, dt, rolling_shutter, np.random.default_rng([seed, 3, index]))
        for index in range(sweeps)
    )


class _Sensor(NamedTuple):
    elevations: Float[np.ndarray, "beams"]
    range_errors: Float[np.ndarray, "beams"]  # What each beam's calibration leaves.
    columns: int
    height: float
    noise: float
    dropout: float


def _speed(rng: np.random.Generator) -> float:
    return rng.uniform(*((0, 0), (0.5, 5), (4, 15), (15, 30))[rng.choice(4, p=(0.2, 0.25, 0.47, 0.08))])


def _sensor(rng: np.random.Generator, beams: int | None, columns: int | None) -> _Sensor:
    knots, counts = _PATTERNS[rng.choice(len(_PATTERNS), p=(0.35, 0.3, 0.08, 0.12, 0.15))]
    count, drawn_columns = int(rng.choice(counts)), int(rng.choice([1024, 1800, 2000]))
    height, noise, dropout, calibration = rng.uniform((1.5, 0.005, 0, 0), (2.3, 0.025, 0.15, 0.02))
    beam_rng = rng.spawn(1)[0]  # So that the beam count does not change the town.
    degrees = np.interp(np.linspace(0, 1, beams or count), np.linspace(0, 1, len(knots)), knots)
    errors = beam_rng.normal(0, (0.03, calibration), (len(degrees), 2))
    columns = columns or (1024 if count > 64 else drawn_columns)
    return _Sensor(np.radians(degrees + errors[:, 0]), errors[:, 1], columns, height, noise, dropout)


def _road(rng: np.random.Generator, speed: float, duration: float, steady: bool) -> Road:
    acceleration = rng.normal(0, 0.8) * min(1, 4 / duration) * (speed > 0 and not steady)
    straight = Road(0.0, speed, acceleration, duration)
    sharpest = min(1 / 45, 2.5 / max(speed, 1) ** 2, 4 / float(np.ptp(straight.extent)))
    return straight._replace(curvature=rng.uniform(-1, 1) * rng.choice([0.1, 1]) * sharpest)


class _Town:
    """Where each body and part is at any time, on ground that rises and falls along x."""

    def __init__(
        self,
        rng: np.random.Generator,
        road: Road,
        height: float,
        still: bool,
        yaw_acceleration: float,
        untidy: np.random.Generator | None,
    ) -> None:
        self._road, self._height, self._yaw_acceleration = road, height, yaw_acceleration
        self._hill = rng.choice([0.005, 0.02, 0.06]), rng.uniform(25, 70), rng.uniform(0, 7)
        self._mount = rng.normal(0, 0.008, 2)
        self._bumps = min(road.speed, 7) * rng.normal(0, 5e-4, 2), rng.uniform(4, 12, 2)
        actors = [self._terrain(), *populate(rng, road, untidy)]
        self.untidy = untidy is not None
        self._courses = np.array([actor.course for actor in actors])
        if still:
            self._courses[:, 4:] = 0
        self.category = np.array([actor.category for actor in actors], np.uint8)
        self.is_ground = np.array([actor.is_ground for actor in actors])
        self.body_of = np.repeat(np.arange(len(actors)), [len(actor.parts) for actor in actors])
        parts = [part for actor in actors for part in actor.parts]
        self.shapes, self._centres, sizes, turns, fills = map(np.array, zip(*parts, strict=True))
        self.fills = fills.astype(float)
        self._linear = Rotation.from_rotvec(turns).as_matrix() * sizes[:, None] / 2
        self._radii = np.linalg.norm(sizes, axis=1) / 2
        swings = [swing for a in actors for swing in (*a.swings, *[Swing()] * (len(a.parts) - len(a.swings)))]
        self._reach, self._angle, frequency, self._phase = map(np.array, zip(*swings, strict=True))
        self._frequency = frequency * (not still)

    def _altitude(self, x: np.ndarray) -> np.ndarray:
        grade, length, phase = self._hill
        return grade * length * (np.sin(x / length + phase) - np.sin(phase))

    def _terrain(self) -> Actor:
        reach = self._road.extent[1] + _RANGE
        x = np.arange(-reach, reach, _SLAB)
        z = self._altitude(x)
        slabs = [
            Part(
                BOX,
                (start + _SLAB / 2, 0, low + rise / 2 - 0.5),
                (_SLAB + 0.2, 2 * reach, 1),
                (0, -rise / _SLAB, 0),
            )
            for start, low, rise in zip(x, z, np.diff(z), strict=False)
        ]
        return Actor(slabs, Course(0, 0, 0), is_ground=True)

    def _on_ground(self, courses: np.ndarray, time: float) -> Float[np.ndarray, "b 4 4"]:
        x, y, heading = travelled(courses, time).T
        slope = (self._altitude(x + 1) - self._altitude(x - 1)) / 2
        turns = Rotation.from_euler("zy", np.stack([heading, -slope], axis=1))
        return affine(turns.as_matrix(), np.stack([x, y, self._altitude(x)], axis=1))

    def bodies(self, time: float) -> Float[np.ndarray, "b 4 4"]:
        poses = self._on_ground(self._courses, time)
        poses[0] = np.eye(4)  # The terrain.
        return poses

    def sensor(self, time: float) -> Float[np.ndarray, "4 4"]:
        road, (amplitude, pace) = self._road, self._bumps
        car = self._on_ground(np.array([road.course(0, 0, 0, road.speed, road.acceleration)]), time)[0]
        swing = (time + 0.25) % 1 - 0.5  # A parabola each half second, joined smoothly.
        yaw = self._yaw_acceleration * swing * (0.5 - abs(swing)) / 2
        turn = Rotation.from_euler("xyz", [*(self._mount + amplitude * np.sin(pace * time)), yaw])
        return car @ affine(turn.as_matrix()[None], np.array([[0, 0, self._height]]))[0]

    def parts(
        self, time: float, seen: Float[np.ndarray, "b 4 4"]
    ) -> tuple[Int[np.ndarray, "p"], Float[np.ndarray, "p 4 4"]]:
        """The parts within range and their placements, given each body's pose in the sensor's frame."""
        centres = (
            np.einsum("pij,pj->pi", seen[self.body_of, :3, :3], self._centres) + seen[self.body_of, :3, 3]
        )
        near = np.flatnonzero(np.linalg.norm(centres, axis=1) < _RANGE + self._radii)
        sine = np.sin(2 * np.pi * self._frequency[near] * time + self._phase[near])[:, None]
        turns = Rotation.from_rotvec(sine * self._angle[near, None] * (0, 1, 0)).as_matrix()
        in_body = affine(turns @ self._linear[near], self._centres[near] + sine * self._reach[near])
        return near, seen[self.body_of[near]] @ in_body


def _sweep(
    town: _Town, sensor: _Sensor, time: float, dt: float, rolling_shutter: bool, rng: np.random.Generator
) -> Sweep:
    pose, next_pose = town.sensor(time), town.sensor(time + dt)
    to_sensor, bodies = np.linalg.inv(pose), town.bodies(time)
    near, placements = town.parts(time, to_sensor @ bodies)
    body_of = town.body_of[near]

    turned = np.arange(sensor.columns) / sensor.columns
    phases = rng.uniform(0, 1 / sensor.columns, len(sensor.elevations))  # Each beam fires at its own.
    across = np.exp(-2j * np.pi * turned)[:, None] * -np.exp(-2j * np.pi * phases) * np.cos(sensor.elevations)
    rays = np.stack(np.broadcast_arrays(across.real, across.imag, np.sin(sensor.elevations)), axis=-1)
    aimed, shutter, period = rays, None, min(dt, 0.1)
    if rolling_shutter:
        moments = np.linspace(0, 1, 9)
        later = to_sensor @ np.array([town.sensor(time + period * moment) for moment in moments])
        turns = CubicSpline(moments, Rotation.from_matrix(later[:, :3, :3]).as_rotvec())(turned)
        aimed = rays @ Rotation.from_rotvec(turns).as_matrix().mT
        shifts = (town.bodies(time + period) - bodies)[body_of, :3, 3] @ pose[:3, :3] - later[-1, :3, 3]
        shutter = np.repeat(turned, len(phases)), shifts
    distances, hit = cast(
        aimed.reshape(-1, 3), town.shapes[near], placements, town.fills[near], shutter, near
    )
    if town.untidy:
        images = (values.reshape(sensor.columns, -1) for values in (distances, hit))
        distances = with_artefacts(next(images), next(images), near, town.is_ground[body_of], rng).ravel()

    # Dark paint and glass lose far more returns than the rest.
    lost = sensor.dropout + 0.6 * np.cos(near * 12.9898) ** 40 * ~town.is_ground[body_of]
    rows = np.flatnonzero((distances < _RANGE) & (rng.random(len(hit)) > lost[hit]))
    # A beam is wider than a leaf, so some of what is porous returns it from a depth that varies.
    depths = _LEAF_DEPTH * np.sin(near * 78.233) ** 4 * (town.fills[near] < 1) * (town.category[body_of] == 0)
    noise = sensor.noise + depths[hit[rows]]
    ranges = rng.normal(distances[rows] + sensor.range_errors[rows % len(phases)], noise)[:, None]
    points, deskewed, times = rays.reshape(-1, 3)[rows] * ranges, aimed.reshape(-1, 3)[rows] * ranges, None
    if shutter is not None:
        deskewed += shutter[0][rows, None] * later[-1, :3, 3]
        times = (period * shutter[0][rows]).astype(np.float32)

    body, ego_motion = body_of[hit[rows]], np.linalg.inv(next_pose) @ pose
    own_motions = to_sensor @ town.bodies(time + dt) @ np.linalg.inv(bodies) @ pose - np.eye(4)
    own, active = np.zeros_like(deskewed), np.flatnonzero(town.category[body])
    motions = own_motions[body[active], :3]
    own[active] = np.einsum("nij,nj->ni", motions[..., :3], deskewed[active]) + motions[..., 3]
    flow = (deskewed + own) @ ego_motion[:3, :3].T + ego_motion[:3, 3] - deskewed
    return Sweep(
        Cloud(points.astype(np.float32), times=times),
        time,
        pose,
        ego_motion,
        deskewed.astype(np.float32),
        flow.astype(np.float32),
        np.where(town.category[body] > 0, body, 0),
        town.category[body],
        np.einsum("ni,ni->n", own, own) >= (_MOVING * dt) ** 2,
        town.is_ground[body],
    )
