"""The sensor's poses from a recording's odometry or TF tree."""

from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.failures import parsing
from spflow_jax.io.poses import Track, pose_matrices
from spflow_jax.io.ros.chunks import Message, Topic
from spflow_jax.io.ros.storage import decode, frame_name, nanoseconds, walk

Poses = Float[np.ndarray, "scans 4 4"]

_TF = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_ODOMETRY = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
)


class _Link:
    """The poses of one frame in its parent, as rows of time, position and quaternion."""

    def __init__(self) -> None:
        self.parent, self.is_static, self.values = "", False, array("d")

    def add(self, message: Any) -> None:
        if hasattr(message, "transform"):
            place, turn = message.transform.translation, message.transform.rotation
        else:
            pose = getattr(message.pose, "pose", message.pose)
            place, turn = pose.position, pose.orientation
        time = nanoseconds(message.header) / 10**9
        self.values.extend((time, place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w))

    def at(self, times: Float[np.ndarray, "scans"], is_mount: bool = False) -> Poses:
        """A link that may be a mount holds at all times if it never changes: ROS 1 repeats those on /tf."""
        rows = np.array(self.values).reshape(-1, 8)
        # A filter that has not started yet publishes zeros or NaN.
        rows = rows[np.isfinite(rows).all(axis=1) & (np.abs(np.linalg.norm(rows[:, 4:], axis=1) - 1) < 0.02)]
        if not len(rows):
            return np.full((len(times), 4, 4), np.nan)
        if self.is_static or (is_mount and not np.ptp(rows[:, 1:], axis=0).any()):
            return np.tile(pose_matrices(rows[-1:, 1:]), (len(times), 1, 1))
        rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
        return Track(pose_matrices(rows[:, 1:]), rows[:, 0]).at(times)


def recorded_poses(
    files: list[Path], topics: set[Topic], source: str, sensor: str, times: Float[np.ndarray, "scans"]
) -> Poses:
    """From the frame `sensor` to the world at each time, and NaN where the recording does not tell.

    Args:
        source: "tf" or "tf:WORLD_FRAME"; or an odometry topic, or "TOPIC:FRAME_THAT_IT_TRACKS".
    """
    name, _, frame = source.partition(":")
    choices = sorted({topic.name for topic in topics if topic.kind in _ODOMETRY})
    chosen = next((choice for choice in choices if frame_name(choice) == frame_name(name)), None)
    if chosen is None and frame_name(name) != "tf":
        raise SpflowError(
            f"'{name}' is no file of poses and no odometry topic. Choose from: {', '.join([*choices, 'tf'])}."
        )
    tree, odometry, tracked = _read_links(files, chosen)
    line = _ancestors(tree, sensor)
    if chosen is None:
        # The frame odom moves smoothly, where map jumps at each correction.
        world = frame_name(frame) or ("odom" if "odom" in line[1:] else line[-1])
        poses = _between(tree, world, sensor, times)
        if poses is None or all(tree[link].is_static for link in line[:-1]):
            links = ", ".join(f"{link.parent} > {child}" for child, link in tree.items())
            raise SpflowError(
                f"TF gives no moving link from the clouds' frame '{sensor}' to {frame or 'a world frame'}. "
                f"It has: {links or 'nothing'}."
            )
        return poses
    tracked = frame_name(frame) or tracked or (sensor if len(line) == 1 else "")
    mount = _between(tree, tracked, sensor, times)
    if mount is None:
        raise SpflowError(
            f"TF does not link the clouds' frame '{sensor}' to the frame that {chosen} tracks "
            f"({tracked or 'it names none'}). Name that frame: --poses {chosen}:{line[:2][-1]}."
        )
    return odometry.at(times) @ mount


def _read_links(files: list[Path], chosen: str | None) -> tuple[dict[str, _Link], _Link, str]:
    """The TF tree by child frame, the chosen topic's poses, and the frame that those say they track."""
    tree, odometry, tracked = defaultdict[str, _Link](_Link), _Link(), ""
    for file in files:
        with parsing(f"poses from {file}", "a ROS recording"):
            for found in walk(file, (*_TF, *_ODOMETRY)):
                if isinstance(found, Message) and found.topic.kind in _TF:
                    for transform in decode(found.topic, found.data).transforms:
                        link = tree[frame_name(transform.child_frame_id)]
                        parent = frame_name(transform.header.frame_id)
                        if link.parent in ("", parent):  # A second parent would mix two worlds.
                            link.parent, link.is_static = parent, found.topic.name.endswith("_static")
                            link.add(transform)
                elif isinstance(found, Message) and found.topic.name == chosen:
                    message = decode(found.topic, found.data)
                    odometry.add(message)
                    tracked = frame_name(getattr(message, "child_frame_id", ""))
    return dict(tree), odometry, tracked


def _ancestors(tree: dict[str, _Link], frame: str) -> list[str]:
    line = [frame]
    while line[-1] in tree and tree[line[-1]].parent not in line:
        line.append(tree[line[-1]].parent)
    return line


def _between(
    tree: dict[str, _Link], goal: str, start: str, times: Float[np.ndarray, "scans"]
) -> Poses | None:
    """From the frame `start` to `goal`, by way of their nearest common ancestor, if they have one."""
    lines = [_ancestors(tree, frame) for frame in (goal, start)]
    common = next((frame for frame in lines[0] if frame in lines[1]), None)
    if common is None:
        return None
    ends = []
    for line in lines:
        poses = np.tile(np.eye(4), (len(times), 1, 1))
        for frame in line[: line.index(common)]:
            poses = tree[frame].at(times, is_mount=True) @ poses
        ends.append(poses)
    return np.linalg.inv(ends[0]) @ ends[1]
