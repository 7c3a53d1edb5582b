"""Pairs of consecutive sweeps."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from threading import Lock
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from spflow_jax.types import Cloud, valid_rows
from tfds_builders.records import FEWEST_POINTS, RawPair

# Beyond this distance from the origin, coordinates are a map's. Within it float32 resolves 0.1 mm.
_MAP_DISTANCE = 1000.0
_SWEEPS_REMEMBERED = 20


class Sweep(NamedTuple):
    cloud: Cloud
    ground: Bool[np.ndarray, "n"]


def prepare_sweep(cloud: Cloud, remove_ground: bool) -> Sweep:
    """A cloud with its ground found, if that is to be removed."""
    finite = valid_rows(cloud.points)
    ground = np.zeros(len(finite), bool)
    if remove_ground and finite.sum() >= FEWEST_POINTS:
        from spflow_jax.geometry.ground import find_ground  # Only a build waits for numba.

        ground[finite] = find_ground(cloud.points[finite])
    return with_normals(cloud, ground)


def with_normals(cloud: Cloud, ground: Bool[np.ndarray, "n"]) -> Sweep:
    """Normals of the points that will be stored. A file's own may be zero, or not of unit length."""
    from spflow_jax.geometry.normals import estimate_normals  # Only a build waits for numba.

    kept, normals = valid_rows(cloud.points) & ~ground, np.zeros((len(ground), 3), np.float32)
    if kept.any():
        normals[kept] = estimate_normals(cloud.points[kept])
    return Sweep(cloud._replace(normals=normals), ground)


def remembering(read: Callable[..., Sweep]) -> Callable[..., Sweep]:
    """`read` for several threads, such that the two pairs that share a sweep prepare it once."""
    table_lock = Lock()

    @lru_cache(_SWEEPS_REMEMBERED)
    def slot(*keys: Hashable) -> tuple[Lock, Callable[[], Sweep]]:
        return Lock(), cache(lambda: read(*keys))

    def read_once(*keys: Hashable) -> Sweep:
        with table_lock:
            lock, sweep = slot(*keys)
        with lock:
            return sweep()

    return read_once


def sweep_pair(source: Sweep, target: Sweep) -> RawPair:
    """Map coordinates move to the origin, both clouds alike, before they are rounded to float32."""
    clouds = [source.cloud, target.cloud]
    points = source.cloud.points[valid_rows(source.cloud.points)]
    centre = np.median(points, axis=0).astype(np.float64) if len(points) else np.zeros(3)
    if np.abs(centre).max() > _MAP_DISTANCE:
        clouds = [cloud._replace(points=cloud.points - centre.round()) for cloud in clouds]
    return RawPair(clouds[0], clouds[1], source_ground=source.ground, target_ground=target.ground)
