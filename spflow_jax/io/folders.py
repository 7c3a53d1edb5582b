"""A folder of cloud files as a log."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.io.clouds import READERS, list_clouds, read_cloud, scan_name
from spflow_jax.io.names import SECOND, read_names
from spflow_jax.io.poses import read_poses
from spflow_jax.io.scans import Log, Scan
from spflow_jax.io.signatures import signature
from spflow_jax.io.times import read_times
from spflow_jax.types import Cloud

_SCAN_FOLDERS = ("scans", "velodyne", "velodyne_points/data", "sensors/lidar", ".")


@dataclass(frozen=True, eq=False)
class FileScan(Scan):
    def read(self) -> Cloud:
        return read_cloud(self.path, 5_000_000)

    def signature(self) -> str:
        return signature(self.path)


def scans_folder(log: Path) -> Path | None:
    folders = (log / name for name in _SCAN_FOLDERS if (log / name).is_dir())
    return next((f for f in folders if sum(any(map(str.isdigit, p.name)) for p in list_clouds(f)) > 1), None)


def open_folder(
    log: Path,
    times: str | Path | None,
    dt: float | None,
    poses: str | Path | None,
    columns: str | Sequence[str] | None,
) -> Log:
    if not log.is_dir():
        raise SpflowError(f"{log} {'is not a folder of scans' if log.exists() else 'does not exist'}.")
    folder = scans_folder(log) or log
    files = {scan_name(path): path for path in list_clouds(folder)}
    if len(files) < 2:
        raise SpflowError(
            f"{folder} holds {len(files)} cloud file{'s' * (len(files) != 1)}, and flow needs two. "
            f"Name the folder that directly holds the scans ({', '.join(READERS)})."
        )
    naming = read_names(list(files))
    if times is None and dt is None:
        places = (
            place / name for place in (folder, folder.parent) for name in ("times.txt", "timestamps.txt")
        )
        times = next((place for place in places if place.is_file()), None)
    if times is not None:
        seconds = read_times(Path(times))
        if len(seconds) != len(files):
            seconds = seconds[naming.frames()]
    elif naming.stamps and dt is None:
        seconds = np.array(naming.stamps) / SECOND
    else:
        seconds = np.array(naming.frames()) * (dt or 0.1)
    matrices = [None] * len(files) if poses is None else list(read_poses(Path(poses), len(files)))
    rows = zip(naming.names, seconds.tolist(), matrices, strict=True)
    return Log(FileScan(name, time, pose, files[name]) for name, time, pose in rows)
