"""A log of the Argoverse 2 sensor data set: its poses, boxes and ground map, and the flow that they imply."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from pyarrow import feather
from scipy.spatial.transform import Rotation

from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.io.arrays import reading
from spflow_jax.types import Vectors

# A category's number is its place here, as in the official labels.
CATEGORIES = (
    "NONE", "ANIMAL", "ARTICULATED_BUS", "BICYCLE", "BICYCLIST", "BOLLARD", "BOX_TRUCK", "BUS",
    "CONSTRUCTION_BARREL", "CONSTRUCTION_CONE", "DOG", "LARGE_VEHICLE", "MESSAGE_BOARD_TRAILER",
    "MOBILE_PEDESTRIAN_CROSSING_SIGN", "MOTORCYCLE", "MOTORCYCLIST", "OFFICIAL_SIGNALER", "PEDESTRIAN",
    "RAILED_VEHICLE", "REGULAR_VEHICLE", "SCHOOL_BUS", "SIGN", "STOP_SIGN", "STROLLER",
    "TRAFFIC_LIGHT_TRAILER", "TRUCK", "TRUCK_CAB", "VEHICULAR_TRAILER", "WHEELCHAIR", "WHEELED_DEVICE",
    "WHEELED_RIDER",
)  # fmt: skip
POSE_FILE = "city_SE3_egovehicle.feather"
# The official labels lengthen and widen each box by this much, and call ground what is this near the map's.
_BOX_GROWTH = np.array([0.2, 0.2, 0.0])
_GROUND_MARGIN = 0.3


class Box(NamedTuple):
    """An annotated object. `size` is its length, width and height in metres."""

    category: int
    size: Float[np.ndarray, "3"]
    pose: RigidTransform  # From the box's frame to the vehicle's.


class SweepLabels(NamedTuple):
    """The truth about each point of a sweep, in metres in the vehicle's frame."""

    flow: Vectors  # Ego motion included.
    ego_flow: Vectors
    category: UInt8[np.ndarray, "n"]
    valid: Bool[np.ndarray, "n"]  # False in a box whose track ends here.
    ground: Bool[np.ndarray, "n"]


def find_logs(root: Path, splits: Sequence[str]) -> list[Path]:
    """The logs of these official splits under `root`, which may also be one split or one log."""
    root = next((root / name for name in ("av2/sensor", "sensor", "av2") if (root / name).is_dir()), root)
    places = ("", "*/", *(f"{split}/*/" for split in splits))
    return sorted(lidar.parents[1] for place in places for lidar in root.glob(f"{place}sensors/lidar"))


def sweep_files(log: Path) -> list[Path]:
    """A log's sweeps in time order. Each is named by its time stamp in nanoseconds."""
    files = (path for path in (log / "sensors/lidar").glob("*.feather") if path.stem.isdecimal())
    return sorted(files, key=lambda path: int(path.stem))


def label_files(log: Path) -> tuple[Path, ...]:
    """The files that `Log` takes."""
    patterns = ("*_ground_height_surface____*.npy", "*___img_Sim2_city.json")
    maps = (min((log / "map").glob(pattern), default=log / "map" / pattern) for pattern in patterns)
    return (log / POSE_FILE, log / "annotations.feather", *maps)


class Trajectory:
    """The vehicle's poses in a log's city_SE3_egovehicle.feather."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with reading(path):
            table = _read_columns(path)
            self._poses = dict(zip(table["timestamp_ns"].tolist(), _poses(table), strict=True))

    def pose(self, time: int) -> RigidTransform:
        """From the vehicle's frame at a time stamp, in nanoseconds, to the city's."""
        if time not in self._poses:
            raise SpflowError(f"{self._path} has no pose for the sweep {time}. Is it another log's?")
        return self._poses[time]

    def ego_flow(self, points: Vectors, time: int, next_time: int) -> Vectors:
        """The flow, in metres, of points in the vehicle's frame at `time` that stand still in the city."""
        return (self.pose(next_time).inverse() @ self.pose(time)).flow(points)


class Log:
    """The labels of one log, from its `label_files`."""

    def __init__(self, poses: Path, boxes: Path, heights: Path, placement: Path) -> None:
        self._trajectory = Trajectory(poses)
        self._boxes: dict[int, dict[str, Box]] = {}
        with reading(boxes):
            table = _read_columns(boxes)
            # The official labels know no box that the annotators found empty.
            table = {name: column[table["num_interior_pts"] > 0] for name, column in table.items()}
            sizes = np.stack([table[f"{side}_m"] for side in ("length", "width", "height")], axis=1)
            columns = (table[name].tolist() for name in ("timestamp_ns", "track_uuid", "category"))
            for time, track, category, size, pose in zip(*columns, sizes, _poses(table), strict=True):
                self._boxes.setdefault(time, {})[track] = Box(CATEGORIES.index(category), size, pose)
        with reading(heights):
            self._heights = np.load(heights)
        with reading(placement):
            similarity = json.loads(placement.read_text())
            self._to_raster = similarity["s"] * np.c_[np.reshape(similarity["R"], (2, 2)), similarity["t"]]

    def labels(self, points: Vectors, time: int, next_time: int) -> SweepLabels:
        """The labels of a sweep, in metres in the vehicle's frame, between two time stamps in nanoseconds.

        A point in a box moves with that box, and any other stands still in the city.
        """
        to_city, ego_flow = self._trajectory.pose(time), self._trajectory.ego_flow(points, time, next_time)
        flow, category, valid = ego_flow.copy(), np.zeros(len(points), np.uint8), np.ones(len(points), bool)
        next_boxes = self._boxes.get(next_time, {})
        along_x = np.argsort(points[:, 0])  # So that each box looks only at a slab of the sweep.
        sorted_x = points[along_x, 0].astype(np.float64)
        for track, box in self._boxes.get(time, {}).items():
            half = (box.size + _BOX_GROWTH) / 2
            slab = np.searchsorted(
                sorted_x, box.pose.translation[0] + np.linalg.norm(half) * np.array([-1, 1])
            )
            near = along_x[slice(*slab)]
            local = box.pose.inverse().apply(points[near])
            inside = (np.abs(local) <= half).all(axis=1)
            rows = near[inside]
            category[rows] = box.category
            if track in next_boxes:
                flow[rows] = next_boxes[track].pose.apply(local[inside]) - points[rows]
            else:
                valid[rows] = False
        return SweepLabels(flow, ego_flow, category, valid, self._on_ground(to_city.apply(points)))

    def _on_ground(self, city_points: Vectors) -> Bool[np.ndarray, "n"]:
        """Off the map, nothing is ground."""
        column, row = np.trunc(city_points[:, :2] @ self._to_raster[:, :2].T + self._to_raster[:, 2]).T
        mapped = (
            (row >= 0) & (row < self._heights.shape[0]) & (column >= 0) & (column < self._heights.shape[1])
        )
        heights = np.full(len(city_points), np.nan)
        heights[mapped] = self._heights[row[mapped].astype(int), column[mapped].astype(int)]
        return city_points[:, 2] - heights <= _GROUND_MARGIN


def _read_columns(path: Path) -> dict[str, np.ndarray]:
    table = feather.read_table(path)
    return {name: table[name].to_numpy() for name in table.column_names}


def _poses(table: dict[str, np.ndarray]) -> list[RigidTransform]:
    rotations = Rotation.from_quat(np.stack([table[f"q{axis}"] for axis in "xyzw"], axis=1)).as_matrix()
    return list(map(RigidTransform.of, rotations, np.stack([table[f"t{axis}_m"] for axis in "xyz"], axis=1)))
