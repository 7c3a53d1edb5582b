"""Small logs on disk, and a stand-in for the estimator that knows their truth."""

import functools
import zipfile
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from spflow_jax.cli import main
from spflow_jax.data.synthetic import generate_log
from spflow_jax.methods.result import MovingObject

AHEAD, BEHIND = 2, 1


def spflow(*words):
    return main([str(word) for word in words])


def contents(folder):
    """The bytes of each visible file in a folder."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def unpack_version1(folder):
    """A log, and what release 91b2f16 wrote for it."""
    with zipfile.ZipFile(Path(__file__).parent / "fixtures/results_version1.zip") as archive:
        archive.extractall(folder)


@functools.cache
def street(count=12, beams=16, columns=200, **options):
    return list(generate_log(1, count, rate=10, speed=8, beams=beams, columns=columns, **options))


def write_log(folder, sweeps):
    folder.mkdir(parents=True)
    for index, sweep in enumerate(sweeps):
        np.save(folder / f"{index}.npy", sweep.cloud.points)
    return folder


def true_result(sweep, later, misses=False):
    """What a perfect estimator gives, or one that `misses` every mover."""
    points, dt = sweep.deskewed, later.time - sweep.time
    ego = np.linalg.solve(later.pose, sweep.pose)
    moving = sweep.moving & (not misses)
    still = points @ ego[:3, :3].T + ego[:3, 3] - points
    residual = sweep.flow - (points @ sweep.ego_motion[:3, :3].T + sweep.ego_motion[:3, 3] - points)
    residual = (residual * moving[:, None] * dt / 0.1).astype(np.float32)
    ids, objects = (sweep.instance * moving).astype(np.int32), []
    for id_ in np.unique(ids[moving]):
        low, high = points[ids == id_].min(axis=0), points[ids == id_].max(axis=0)
        velocity = residual[ids == id_].mean(axis=0) / dt
        objects.append(MovingObject(int(id_), (low + high) / 2, high - low, np.eye(3), velocity))
    return SimpleNamespace(
        flow=(still + residual).astype(np.float32),
        residual_flow=residual,
        velocity=residual / np.float32(dt),
        ego_motion=ego,
        moving=moving,
        ground=sweep.ground,
        object_id=ids,
        confidence=np.ones(len(points), np.float32),
        deskewed=None if sweep.cloud.times is None else points,
        objects=objects,
        up=sweep.pose[2, :3],
        dt=dt,
        fit=1.0,
        poor_fit=False,
    )


class Oracle:
    """Takes the place of `track_log`. Like it, it looks both ways, and carries a state in its bookmarks.

    Each result's `fit` depends on all the scans so far and `AHEAD` more, so a stale one shows.
    """

    def __init__(self, sweeps):
        self.sweeps, self.made, self.missed, self.poor, self.stop_at = sweeps, [], (), (), None

    def __call__(self, scans, bookmark=None, **options):
        bookmark = bookmark or {"first": 0, "next": 0, "state": 0.0}
        scans, number, state = iter(scans), bookmark["next"], bookmark["state"]
        window = list(islice(scans, number - bookmark["first"], number - bookmark["first"] + 1 + AHEAD))
        while len(window := window + list(islice(scans, 1))) > 1:
            source, target = (round(10 * time) for _, time, _ in window[:2])
            if source == self.stop_at:
                raise KeyboardInterrupt
            result = true_result(self.sweeps[source], self.sweeps[target], source in self.missed)
            state = (state + sum(float(np.abs(cloud.points).mean()) for cloud, _, _ in window)) % 1
            result.fit, result.poor_fit = state, source in self.poor
            self.made.append(source)
            number, window = number + 1, window[1:]
            yield result, {"first": max(number - BEHIND, 0), "next": number, "state": state}
