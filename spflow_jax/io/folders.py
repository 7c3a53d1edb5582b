"""A folder of cloud files as a log."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.clouds import READERS, find_clouds, read_cloud
from spflow_jax.io.names import read_names
from spflow_jax.io.scans import Log, LogOptions, Scan, known_poses
from spflow_jax.io.signatures import signature
from spflow_jax.io.timeline import DEFAULT_DT, poses_from_file, times_from_file, times_from_names
from spflow_jax.types import Cloud

# Where a log keeps its scans: its own layout, KITTI odometry, KITTI raw, Argoverse 2, or the folder itself.
_SCAN_FOLDERS = ("scans", "velodyne", "velodyne_points/data", "sensors/lidar", "")
_TIMES_FILES = ("times.txt", "timestamps.txt")


@dataclass(frozen=True, eq=False)
class FileScan(Scan):
    """A scan with a file to itself. `columns` and `scale` are those of `read_cloud`."""

    columns: tuple[str, ...] | None
    scale: float

    def read(self) -> Cloud:
        return read_cloud(self.path, columns=self.columns, stamp=self.time, scale=self.scale)

    def signature(self) -> str:
        try:
            return " ".join((signature(self.path), *(self.columns or ())))
        except OSError:  # Reading it says why.
            return "unreadable"


def scans_folder(log: Path) -> Path | None:
    """The folder in `log`, or `log` itself, that holds two scans or more."""
    folders = (log / name for name in _SCAN_FOLDERS)
    return next((folder for folder in folders if folder.is_dir() and len(find_clouds(folder)[0]) > 1), None)


def open_folder(log: Path, options: LogOptions) -> Log:
    """The scans of a folder in time order, with their times and any poses that `options` asks for."""
    folder = scans_folder(log) or log
    files, left_out = find_clouds(folder)
    if len(files) < 2:
        raise SpflowError(
            f"{folder} holds {len(files)} cloud file{'s' * (len(files) != 1)}, and flow needs two. "
            f"Name the folder that directly holds the scans ({', '.join(READERS)})."
        )
    notes = []
    if left_out:
        notes.append(
            f"Not taken for scans in {folder}: {', '.join(left_out[:5])}{', ...' * (len(left_out) > 5)}"
        )
    naming = read_names(list(files))
    listed = options.times or (_times_file(folder) if options.dt is None else None)
    times = times_from_file(listed, naming) if listed else times_from_names(naming, options.dt)
    if not listed and options.dt is None and naming.numbers:
        stride = (naming.numbers[-1] - naming.numbers[0]) / naming.frames()[-1]
        if stride > 1:
            notes.append(
                f"Scans {stride:.0f} numbers apart are taken to be {DEFAULT_DT} s apart. Else give --dt."
            )
    poses = None
    if options.poses is not None:
        has_clock = listed or (naming.stamps and options.dt is None)
        poses = poses_from_file(Path(options.poses), naming, times if has_clock else None, options.scale)
        poses = _from_kitti_camera(poses, folder.resolve().parent / "calib.txt", notes)
    rows = zip(naming.names, times.tolist(), known_poses(poses, len(files), notes), strict=True)
    return Log(
        [
            FileScan(name, time, pose, files[name], options.columns, options.scale)
            for name, time, pose in rows
        ],
        notes,
    )


def _times_file(folder: Path) -> Path | None:
    places = (place / name for place in (folder, folder.absolute().parent) for name in _TIMES_FILES)
    return next((path for path in places if path.is_file()), None)


def _from_kitti_camera(
    poses: Float[np.ndarray, "n 4 4"], calibration: Path, notes: list[str]
) -> Float[np.ndarray, "n 4 4"]:
    """KITTI odometry's poses are its camera's, which travels along z where the scanner travels along x."""
    if not calibration.is_file() or "Tr:" not in calibration.read_text(errors="replace"):
        return poses
    known = poses[np.isfinite(poses).all(axis=(1, 2))]
    if np.abs(np.linalg.solve(known[:-1], known[1:])[:, :3, 3]).sum(axis=0).argmax() != 2:
        return poses
    from spflow_jax.io.kitti import read_calibration

    to_camera = np.vstack([read_calibration(calibration, "Tr", 3, 4), (0, 0, 0, 1)])
    notes.append(f"The poses are the camera's, and were moved to the scanner by Tr in {calibration}.")
    return np.linalg.inv(to_camera) @ poses @ to_camera
