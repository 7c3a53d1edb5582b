"""The two tables of a log: the sensor's trajectory, and the moving objects."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation, Slerp

from spflow_jax.io.ownership import OBJECT_COLUMNS
from spflow_jax.logs.results import Results
from spflow_jax.viz.scene import level_frame


def scan_poses(results: Results, times: Sequence[float]) -> Float[np.ndarray, "scans 3 4"]:
    """A pose for the scan at each of `times`. A bad scan's is interpolated from its neighbours'."""
    good = [*(step.source for step in results.steps), results.steps[-1].target]
    known = np.array([pose.matrix[:3] for pose in results.poses])
    seconds = np.array(times) - times[0]
    at = seconds.clip(seconds[good[0]], seconds[good[-1]])
    turns = Slerp(seconds[good], Rotation.from_matrix(known[:, :, :3]))(at).as_matrix()
    places = np.column_stack([np.interp(at, seconds[good], axis) for axis in known[:, :, 3].T])
    return np.concatenate([turns, places[:, :, None]], axis=2)


def poses_table(poses: Float[np.ndarray, "scans 3 4"]) -> str:
    """KITTI's form: the 12 numbers of a pose on each line, with no header."""
    return "".join(" ".join(f"{value:.12g}" for value in pose.ravel() + 0.0) + "\n" for pose in poses)


def objects_table(results: Results) -> str:
    """One row for each moving object in each scan, in the world's frame."""
    level, lines = level_frame(results.up), [OBJECT_COLUMNS]
    for seen in (sighting for sightings in results.sightings for sighting in sightings):
        x, y, _ = level @ seen.rotation[:, 0]
        numbers = [*seen.centre, *seen.size, np.arctan2(y, x), *seen.velocity, np.linalg.norm(seen.velocity)]
        cells = [f"{seen.step.time:.6f}", seen.id, *(f"{number:.3f}" for number in numbers)]
        lines.append(",".join(map(str, [*cells, seen.points, seen.step.source])))
    return "\n".join(lines) + "\n"
