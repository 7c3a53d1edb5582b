"""Giving each scan of a log its time and its pose, from files that may also cover missing scans."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.names import SECOND, Naming
from spflow_jax.io.poses import read_track
from spflow_jax.io.times import read_times

DEFAULT_DT = 0.1


def times_from_names(naming: Naming, dt: float | None) -> Float[np.ndarray, "scans"]:
    """The stamps in the names, or else `dt` for each frame, so that a missing scan makes a longer step."""
    if naming.stamps and dt is None:
        return np.array([stamp / SECOND for stamp in naming.stamps])
    return np.array(naming.frames()) * (dt or DEFAULT_DT)


def times_from_file(path: Path, naming: Naming) -> Float[np.ndarray, "scans"]:
    """One row for each scan, or else the rows that the scans' frame numbers or stamps pick."""
    times = read_times(path)
    rows = _rows(naming, len(times))
    if rows is None and naming.numbers and naming.numbers[-1] < len(times):
        rows = naming.numbers  # A part of a log. Were its rows shifted, only the clock's jitter would differ.
    if rows is not None:
        return times[rows]
    if naming.stamps and len(times) > len(naming.stamps):
        return times_from_names(naming, None)
    raise SpflowError(
        f"{path} holds {len(times)} times for {len(naming.names)} scans. "
        "Give one for each scan, or the seconds between scans with --dt."
    )


def poses_from_file(
    path: Path, naming: Naming, times: Float[np.ndarray, "scans"] | None, scale: float
) -> Float[np.ndarray, "scans 4 4"]:
    """One row for each scan or frame, or else poses interpolated at `times`, if the scans have true ones."""
    track = read_track(path, scale)
    count, scans = len(track.poses), len(naming.names)
    if (
        count != scans
        and times is not None
        and np.isfinite(poses := track.at(times)).all(axis=(1, 2)).sum() > 1
    ):
        return poses
    if (rows := _rows(naming, count)) is not None and (count == scans or not naming.stamps):
        return track.poses[rows]
    raise SpflowError(
        f"{path} holds {count} poses, not {scans}. "
        "Give one for each scan, or poses with times on the scans' clock."
    )


def _rows(naming: Naming, count: int) -> list[int] | None:
    """Each scan's row in a file that has one for each scan, or for each frame."""
    if count == len(naming.names):
        return list(range(count))
    numbers, frames = naming.numbers, naming.frames()
    if numbers and (numbers[-1] == count - 1 or (numbers[0] == 0 and numbers[-1] < count)):
        return numbers
    return frames if frames[-1] == count - 1 else None
