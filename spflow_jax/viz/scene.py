"""What a picture of motion shows, whichever way it is drawn: in metres, with z up, near the origin."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import cKDTree

from spflow_jax.geometry.rigid import Points

TRAIL_SECONDS = 3.0
ARROW_SECONDS = 1.0
SENSOR_COLOR, STATIC_COLOR, GROUND_COLOR = "#0a84c8", "#8c8c8c", "#e9e9e9"
# The corners of a box that each of its edges joins.
EDGES = [(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit]

_STATIC_POINTS = 700_000
_SIGNS = np.array(list(product((-0.5, 0.5), repeat=3)))
Vector = Float[np.ndarray, "3"]


class Box(NamedTuple):
    """A moving object. Its axes (length, width, height) are the columns of `rotation`."""

    id: int
    centre: Vector
    size: Vector
    rotation: Float[np.ndarray, "3 3"]
    velocity: Vector

    @property
    def corners(self) -> Float[np.ndarray, "8 3"]:
        return self.centre + (_SIGNS * self.size) @ self.rotation.T

    @property
    def speed(self) -> float:
        return float(np.linalg.norm(self.velocity))


class Frame(NamedTuple):
    """The movers of one scan. A camera that follows looks at `focus`, which is the sensor if `has_sensor`."""

    points: Points
    speeds: Float[np.ndarray, "n"]
    boxes: list[Box]
    focus: Vector
    has_sensor: bool
    name: str = ""
    time: float = 0.0
    poor_fit: bool = False


class Scene(NamedTuple):
    """`greys` shade the static points, from 0 for black to 255. The colours of speed end at `top_speed`."""

    title: str
    static: Points
    greys: Int[np.ndarray, "n"]
    frames: list[Frame]
    top_speed: float
    reach: float
    """How far from the focus a camera should see."""

    def trails(self, index: int, seconds: float = TRAIL_SECONDS) -> tuple[list[Points], list[float]]:
        """Where each object has been in the `seconds` up to a frame, and its last speed."""
        tracks: dict[int, list[Box]] = {}
        for past in range(index, -1, -1):
            if self.frames[past].time < self.frames[index].time - seconds:
                break
            for box in self.frames[past].boxes:
                tracks.setdefault(box.id, []).append(box)
        trails = [np.array([box.centre for box in track]) for track in tracks.values()]
        return trails, [track[0].speed for track in tracks.values()]


class Stage(NamedTuple):
    """From the user's frame to a scene's. The rows of `axes` become x, y and z; `scale` is metres a unit."""

    axes: Float[np.ndarray, "3 3"]
    origin: Vector
    scale: float = 1.0

    def place(self, points: Points) -> Points:
        return ((points - self.origin) @ (self.scale * self.axes.T)).astype(np.float32)

    def frame(
        self,
        points: Points,
        velocity: Points,
        objects: Iterable[Any],
        sensor: Vector,
        scan: Points,
        most: int,
    ) -> Frame:
        """At most `most` of the moving `points` of a `scan`. `objects` have the fields of `Box`."""
        rows = sample(len(points), most)
        boxes = [
            Box(
                int(box.id),
                self.place(box.centre),
                self.scale * box.size,
                self.axes @ box.rotation,
                self.scale * self.axes @ box.velocity,
            )
            for box in objects
        ]
        # The origin of a scan in a map's frame is no sensor.
        middle = np.median(scan, axis=0)
        has_sensor = bool(np.linalg.norm(sensor - middle) <= np.linalg.norm(np.ptp(scan, axis=0)))
        speeds = self.scale * np.linalg.norm(velocity[rows], axis=1)
        return Frame(
            self.place(points[rows]), speeds, boxes, self.place(sensor if has_sensor else middle), has_sensor
        )

    def scene(self, title: str, static: Points, ground: Bool[np.ndarray, "n"], frames: list[Frame]) -> Scene:
        """The ground is pale, and thinned first. The rest darkens with its height."""
        walls, floor = np.flatnonzero(~ground), np.flatnonzero(ground)
        walls = walls[sample(len(walls), 3 * _STATIC_POINTS // 4)]
        floor = floor[sample(len(floor), _STATIC_POINTS - len(walls))]
        points, foci = self.place(static[np.concatenate([floor, walls])]), np.array([f.focus for f in frames])
        distances, nearest = cKDTree(foci).query(points[len(floor) :])
        heights = points[len(floor) :, 2] - foci[nearest, 2]
        greys = np.full(len(points), int(GROUND_COLOR[1:3], 16))
        if len(walls):
            greys[len(floor) :] = np.interp(heights, np.quantile(heights, (0.02, 0.98)), (170, 100))
        boxes = [(box, frame) for frame in frames for box in frame.boxes]
        ranges = [np.linalg.norm(box.centre - frame.focus) + box.size[0] for box, frame in boxes]
        reach = max(_quantile(distances, 0.7), _quantile(ranges, 0.6), 1.0)
        top_speed = max(np.ceil(_quantile([box.speed for box, _ in boxes], 0.98)), 2.0)
        return Scene(title, points, greys, frames, float(top_speed), reach)


def level_frame(up: Vector) -> Float[np.ndarray, "3 3"]:
    """Rows for a level x, y and z: z is `up`, and x lies under the given x, or under y if x is vertical."""
    across = np.cross(up, np.eye(3)[int(abs(up[0]) > 0.8)])
    across /= np.linalg.norm(across)
    return np.array([np.cross(across, up), across, up])


def sample(count: int, most: int) -> Int[np.ndarray, "k"]:
    """At most `most` of `count` rows, at random, since a stride would beat against the scan lines."""
    return (
        np.sort(np.random.default_rng(0).choice(count, most, replace=False))
        if count > most
        else np.arange(count)
    )


def speed_colors() -> Float[np.ndarray, "256 3"]:
    """RGB from slow to fast. The pale end of the scale is left out, since it would vanish on white."""
    from matplotlib import colormaps

    return colormaps["plasma"](np.linspace(0.12, 0.8, 256))[:, :3]


def _quantile(values: Any, share: float) -> float:
    return float(np.quantile(values, share, method="higher")) if len(values) else 0.0
