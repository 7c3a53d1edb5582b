"""Opening a log, which is a folder of scans or a ROS recording, and finding the logs in a folder."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from natsort import natsorted

from spflow_jax.errors import SpflowError
from spflow_jax.io.clouds import find_clouds
from spflow_jax.io.folders import open_folder, scans_folder
from spflow_jax.io.options import column_names
from spflow_jax.io.ros.recording import open_recording
from spflow_jax.io.ros.storage import ENDING, recording_files
from spflow_jax.io.scans import Log, LogOptions, Scan

__all__ = ["Log", "Scan", "find_logs", "is_log", "open_log"]


def open_log(
    path: str | Path,
    *,
    times: str | Path | None = None,
    dt: float | None = None,
    topic: str | None = None,
    poses: str | Path | None = None,
    columns: str | Sequence[str] | None = None,
    scale: float = 1.0,
) -> Log:
    """The scans of a log in time order: at least two. Points are loaded only by a scan's `read`.

    Args:
        path: A folder of cloud files, or one that has them in scans/, velodyne/, velodyne_points/data/ or
            sensors/lidar/; a .bag, .mcap or .db3 file; or the folder of a ROS 2 bag.
        times: A file of one time for each scan. By default times come from a recording's headers, from a
            times.txt or timestamps.txt in or beside the folder, or from the scans' names.
        dt: The seconds from one frame to the next, in place of all those. It is 0.1 if nothing gives times.
        topic: A recording's PointCloud2 topic, if it has several.
        poses: A file of sensor-to-world poses. For a recording, also an odometry topic, "TOPIC:FRAME" to
            say which frame that tracks, "tf", or "tf:FRAME" to choose the world frame.
        columns: The name of each column in files that do not say, as for `read_cloud`.
        scale: What the caller will multiply the points by, as for `read_cloud`.
    """
    path = Path(path)
    if times is not None and dt is not None:
        raise SpflowError("Give either a file of times or dt, not both.")
    if dt is not None and not 0 < dt < math.inf:
        raise SpflowError(f"dt is {dt}. Give the seconds from one scan to the next, such as 0.1.")
    options = LogOptions(
        None if times is None else Path(times), dt, topic, poses, column_names(columns), scale
    )
    if files := recording_files(path):
        return open_recording(path, files, options)
    if not path.is_dir():
        cause = (
            "is no folder of scans and no .bag, .mcap or .db3 recording"
            if path.exists()
            else "does not exist"
        )
        raise SpflowError(f"{path} {cause}.")
    return open_folder(path, options)


def is_log(path: str | Path) -> bool:
    """Whether `path` is one log, as opposed to a cloud file or a folder of logs."""
    path = Path(path)
    if recording_files(path):
        return True
    if (folder := scans_folder(path)) != path:
        return folder is not None
    # Two tables without numbers may be before.csv and after.csv, or notes on the logs beside them.
    is_numbered = any(re.search(r"\d", name) for name in find_clouds(path)[0])
    return is_numbered or not any(recording_files(child) or scans_folder(child) for child in path.iterdir())


def find_logs(folder: str | Path) -> dict[str, Path]:
    """The logs at any depth in `folder`, by their relative paths, without a recording's ending.

    A log gives itself, under its own name.
    """
    folder = Path(folder)
    if is_log(folder):
        return {ENDING.sub("", folder.resolve().name): folder}
    if not folder.is_dir():
        raise SpflowError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    logs, seen, pending = {}, {folder.resolve()}, [folder]
    while pending:
        for child in pending.pop().iterdir():
            if child.name.startswith(".") or child.name == "lost+found":
                continue
            if is_log(child):
                logs[child.relative_to(folder).as_posix()] = child
            elif child.is_dir() and child.resolve() not in seen:
                seen.add(child.resolve())
                pending.append(child)
    stems = Counter(ENDING.sub("", name) for name in logs)
    return {
        stem if stems[stem := ENDING.sub("", name)] == 1 else name: logs[name] for name in natsorted(logs)
    }
