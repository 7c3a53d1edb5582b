"""A spinning LiDAR with range noise and lost returns."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from spflow_jax.data.synthetic.world import Hits, World

_RANGE = 80.0
_CUT_DISTANCE = 35.0
_CUT_HEIGHT = 0.33  # Above level ground, as the KITTI protocols cut.
_CAMERA_BOTTOM = np.radians(-15)


@dataclass(frozen=True)
class Lidar:
    """Angles are in radians. A sweep that is not `whole` is cut by height and distance."""

    elevations: Float[np.ndarray, "beams"]
    azimuth_step: float
    half_view: float
    height: float
    noise: float
    dropout: float
    whole: bool

    def sweep(self, world: World, frame: int, points: int, rng: np.random.Generator) -> Hits:
        """At most `points` returns, in random order."""
        azimuths = np.arange(-self.half_view, self.half_view - self.azimuth_step, self.azimuth_step)
        # Each beam fires at its own phase, which differs from sweep to sweep.
        azimuths = azimuths[:, None] + rng.uniform(0, self.azimuth_step, len(self.elevations))
        level, rise = np.cos(self.elevations), np.broadcast_to(np.sin(self.elevations), azimuths.shape)
        directions = np.stack([level * np.cos(azimuths), level * np.sin(azimuths), rise], -1).reshape(-1, 3)
        distances, parts = world.distances(frame, directions)
        rows = np.flatnonzero((distances < _RANGE) & (rng.random(len(parts)) > self.dropout))
        positions = directions[rows] * rng.normal(distances[rows], self.noise)[:, None]
        x, y, z = positions.T
        in_cut = (z > _CUT_HEIGHT - self.height) & (np.maximum(np.abs(x), np.abs(y)) < _CUT_DISTANCE)
        kept = rng.permutation(np.flatnonzero(in_cut | self.whole))[:points]
        return Hits(positions[kept], parts[rows[kept]])


def random_lidar(rng: np.random.Generator, whole: bool, beams: int | None) -> Lidar:
    """Mostly a 64-beam sensor whose upper beams are denser, cut to a camera's front view.

    The other sensors look further up, and mostly all around.
    """
    beams = beams or int(rng.choice([16, 32, 64, 128], p=(0.06, 0.16, 0.66, 0.12)))
    if beams == 64:
        degrees = np.interp(np.arange(64), (0, 31, 63), (2.4, -8.3, -24.3)) + rng.normal(0, 0.03, 64)
    else:
        degrees = np.linspace(rng.uniform(3, 25), -rng.uniform(15, 25), beams)
    elevations = np.radians(degrees)
    views = (0.8, 0.06, 0.14) if beams == 64 else (0.15, 0.15, 0.7)
    half_view = np.pi if whole else float(rng.choice([0.71, 1.2, np.pi], p=views))
    return Lidar(
        elevations=elevations if whole else elevations[elevations > _CAMERA_BOTTOM],
        azimuth_step=np.radians(rng.uniform(0.16, 0.22) * (1 if whole else max(half_view, 1))),
        half_view=half_view,
        height=rng.normal(1.73, 0.04),
        noise=rng.uniform(0.008, 0.025),
        dropout=rng.uniform(0.02, 0.25),
        whole=whole,
    )
