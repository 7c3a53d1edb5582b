"""Opening a log, which is a folder of scans or a ROS recording, and finding the logs in a folder."""

import math
from collections.abc import Sequence
from pathlib import Path

from natsort import natsorted

from spflow_jax.errors import SpflowError
from spflow_jax.io.folders import open_folder, scans_folder
from spflow_jax.io.options import column_names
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
) -> Log:
    """The scans of a log in time order: at least two. No points are read until a scan's `read`."""
    path = Path(path)
    if times is not None and dt is not None:
        raise SpflowError("Give either a file of times or dt, not both.")
    if dt is not None and not 0 < dt < math.inf:
        raise SpflowError(f"dt is {dt}. Give the seconds from one scan to the next, such as 0.1.")
    if not path.is_dir():
        raise SpflowError(f"{path} {'is not a folder of scans' if path.exists() else 'does not exist'}.")
    return open_folder(
        path, LogOptions(None if times is None else Path(times), dt, topic, poses, column_names(columns))
    )


def is_log(path: str | Path) -> bool:
    """Whether `path` is one log, as opposed to a cloud file or a folder of logs."""
    return scans_folder(Path(path)) is not None


def find_logs(folder: str | Path) -> dict[str, Path]:
    """The logs at any depth in `folder`, by their relative paths. A log gives itself, under its own name."""
    folder = Path(folder)
    if is_log(folder):
        return {folder.resolve().name: folder}
    if not folder.is_dir():
        raise SpflowError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    logs, seen, pending = {}, {folder.resolve()}, [folder]
    while pending:
        for child in pending.pop().iterdir():
            if child.name.startswith("."):
                continue
            if is_log(child):
                logs[child.relative_to(folder).as_posix()] = child
            elif child.is_dir() and child.resolve() not in seen:
                seen.add(child.resolve())
                pending.append(child)
    return dict(natsorted(logs.items(), key=lambda log: log[0]))
