"""Files of rigid poses, and poses between the times at which they are known."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.delimited import Table, headings, read_lines, split_table
from spflow_jax.io.failures import parsing
from spflow_jax.io.times import TIME_NAME, to_seconds
from spflow_jax.io.units import METRES, SECONDS, split_unit
from spflow_jax.types import is_rigid

_FORMS = (
    "Give each pose as a 4 × 4 or 3 × 4 matrix, as its 12 or 16 numbers on one line (KITTI), "
    "as 'time x y z qx qy qz qw' (TUM), or under a header with those names in any order."
)
# What comes before the axis in a plain name, such as TUM's tx, EuRoC's q_RS_w or ROS's pose.position.x.
_POSITION = r"|t|p|prsr|.*(pos|position|trans|translation)"
_QUATERNION = r"q|qrs|r|o|.*(quat|quaternion|ori|orientation|rot|rotation)"
_UNITS = {"", "1", *METRES, *SECONDS}
_LONGEST_GAP = 0.5  # Seconds. A longer one is bridged only if it is usual for the track.


class Track(NamedTuple):
    """Sensor-to-world poses, with their increasing times in seconds if those are known."""

    poses: Float[np.ndarray, "n 4 4"]
    times: Float[np.ndarray, "n"] | None = None

    def at(self, times: Float[np.ndarray, "m"]) -> Float[np.ndarray, "m 4 4"]:
        """Interpolated poses. They are NaN in a gap, and more than one step beyond either end."""
        from scipy.spatial.transform import Rotation

        if self.times is None or len(self.times) < 2:
            return np.full((len(times), 4, 4), np.nan)
        steps = np.diff(self.times)
        before = (np.searchsorted(self.times, times, "right") - 1).clip(0, len(steps) - 1)
        share = ((times - self.times[before]) / steps[before])[:, None]
        first, second = self.poses[before], self.poses[before + 1]
        turns = Rotation.from_matrix(first[:, :3, :3].swapaxes(1, 2) @ second[:, :3, :3]).as_rotvec()
        poses = first + share[:, None] * (second - first)
        poses[:, :3, :3] = first[:, :3, :3] @ Rotation.from_rotvec(share * turns).as_matrix()
        in_gap = steps[before] > max(_LONGEST_GAP, 3 * np.median(steps))
        poses[(np.abs(share[:, 0] - 0.5) > 1.501) | (in_gap & (share[:, 0] % 1 != 0))] = np.nan
        return poses


def read_track(path: Path, scale: float = 1.0) -> Track:
    """Every pose in a text or .npy file. A stated unit is converted to the scans', of `scale` metres."""
    from scipy.spatial.transform import Rotation

    with parsing(f"poses from {path}", "a list of poses"):
        if path.suffix.lower() == ".npy":
            track = _unnamed(np.load(path, allow_pickle=False).astype(float))
        else:
            table = split_table(read_lines(path))
            track = _named(table, scale) or _unnamed(table.numbers(list(range(table.width))))
        for number, pose in enumerate(track.poses, 1):
            if not is_rigid(pose):
                raise SpflowError(f"pose {number} is not a rotation and a translation. {_FORMS}")
        # Undo the rounding of text.
        track.poses[:, :3, :3] = Rotation.from_matrix(track.poses[:, :3, :3]).as_matrix()
    return track


def read_poses(path: str | Path, count: int, scale: float = 1.0) -> Float[np.ndarray, "count 4 4"]:
    """The poses in a file that must hold `count` of them."""
    poses = read_track(Path(path), scale).poses
    if len(poses) != count:
        raise SpflowError(f"{path} holds {len(poses)} poses, not {count}.")
    return poses


def read_motions(path: str | Path, scans: int, scale: float = 1.0) -> Float[np.ndarray, "pairs 4 4"]:
    """The ego motion from each scan to the next, from one sensor-to-world pose a scan."""
    poses = read_poses(path, scans, scale)
    return np.linalg.solve(poses[1:], poses[:-1])


def pose_matrices(rows: Float[np.ndarray, "n 7"]) -> Float[np.ndarray, "n 4 4"]:
    """Matrices from rows of x y z qx qy qz qw."""
    from scipy.spatial.transform import Rotation

    is_unit = np.abs(np.linalg.norm(rows[:, 3:], axis=1) - 1) < 0.02
    if not is_unit.all():
        raise SpflowError(f"pose {is_unit.argmin() + 1} has no unit quaternion. {_FORMS}")
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_quat(rows[:, 3:]).as_matrix(), rows[:, :3]
    return poses


def _named(table: Table, scale: float) -> Track | None:
    """The poses under a header of positions and quaternions. None for no header, or one over matrices."""
    lines, units = reversed(table.preamble), [""] * table.width
    for names in (names for line in lines for _, names in headings(line)):
        while not names[-1]:
            names.pop()
        keys = [split_unit(name) for name in names]
        if len(names) == table.width and all((name or unit) in _UNITS for name, unit in keys):
            units = [name or unit for name, unit in keys]  # A row of them, below the header.
            continue
        places = _places([name for name, _ in keys])
        if places and len(names) != table.width:
            raise SpflowError(f"it has {table.width} values under {len(names)} names. Name every column.")
        if places:
            rows = table.numbers(places)
            rows[:, :3] *= [METRES.get(keys[place][1] or units[place], scale) / scale for place in places[:3]]
            clock = next((place for place, key in enumerate(keys) if TIME_NAME.fullmatch(key[0])), None)
            times = None if clock is None else _times(table, clock, keys[clock][1] or units[clock])
            return Track(pose_matrices(rows), times)
        if len(names) == table.width not in (4, 12, 16):
            raise SpflowError(f"its columns are {', '.join(names)}. {_FORMS}")
    return None


def _places(names: list[str]) -> list[int] | None:
    """The first columns named as x y z and as qx qy qz qw."""
    patterns = [f"({stems}){axis}" for stems in (_POSITION, _QUATERNION) for axis in "xyz"]
    patterns.append(f"({_QUATERNION})?w")
    found = [
        [place for place, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in patterns
    ]
    return [places[0] for places in found] if all(found) else None


def _times(values: Table | Float[np.ndarray, "n k"], place: int, unit: str) -> Float[np.ndarray, "n"] | None:
    """None for times that cannot be used. One pose for each scan needs none."""
    try:
        return to_seconds(
            values.numbers([place])[:, 0] if isinstance(values, Table) else values[:, place], unit
        )
    except SpflowError:
        return None


def _unnamed(rows: np.ndarray) -> Track:
    if rows.shape[1:] == (8,):
        # Read as TUM's, a level vehicle's w-first quaternions would roll it over and never turn it.
        qx, qy, qz, _ = np.abs(rows[:, 4:]).max(axis=0)
        if rows[0, 0] > 1e17 or (qx > 0.9 and max(qy, qz) < 0.2):
            raise SpflowError(
                "its quaternions may start with w, as in EuRoC, or end with it, as in TUM. Add a header such "
                "as '# time x y z qw qx qy qz'."
            )
        return Track(pose_matrices(rows[:, 1:]), _times(rows, 0, ""))
    if rows.shape[1:] == (4,):  # Matrices one below another.
        height = 4 if len(rows) > 3 and np.allclose(rows[3], (0, 0, 0, 1)) else 3
        rows = rows if len(rows) % height else rows.reshape(-1, height, 4)
    if rows.shape[1:] not in ((12,), (16,), (3, 4), (4, 4)):
        raise SpflowError(f"its numbers have the shape {rows.shape}. {_FORMS}")
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    given = rows.reshape(len(rows), -1, 4)
    poses[:, : given.shape[1]] = given
    return Track(poses)
