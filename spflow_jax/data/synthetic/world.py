"""Rigid bodies made of simple parts, and how a moving sensor sees them at two moments."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial.transform import Rotation

from spflow_jax.data.synthetic.rays import cast
from spflow_jax.types import Cloud, Pair

Triple = tuple[float, ...] | Float[np.ndarray, "3"]
STILL = (0.0, 0.0, 0.0)


class Part(NamedTuple):
    """A shape in its body's frame. `size` is whole edges or diameters; `turn` is a rotation vector."""

    shape: int
    centre: Triple
    size: Triple
    turn: Triple = STILL
    fill: float = 1.0


class Pose(NamedTuple):
    """Where a body or the sensor is at first, and how it shifts and spins about that point."""

    position: Triple = STILL
    turn: Triple = STILL
    shift: Triple = STILL
    spin: Triple = STILL


class Body(NamedTuple):
    parts: list[Part]
    pose: Pose = Pose()
    is_ground: bool = False


class Hits(NamedTuple):
    """Points in the sensor's frame, and the part that each lies on."""

    points: Float[np.ndarray, "n 3"]
    parts: Int[np.ndarray, "n"]

    def take(self, rows: np.ndarray) -> "Hits":
        return Hits(self.points[rows], self.parts[rows])


class Scene(NamedTuple):
    """A pair with the truth about each source point. `ego_motion` maps source to target coordinates."""

    pair: Pair
    ego_motion: Float[np.ndarray, "4 4"]
    body: Int[np.ndarray, "n"]
    moving: Bool[np.ndarray, "n"]
    ground: Bool[np.ndarray, "n"]


class World:
    """Bodies and a sensor. Frame 0 is the source's moment and frame 1 the target's."""

    def __init__(
        self, bodies: list[Body], sensor: Pose, rng: np.random.Generator, still: bool = False
    ) -> None:
        parts = [part for body in bodies for part in body.parts]
        self._shapes, centres, sizes, turns, fills = map(np.array, zip(*parts, strict=True))
        self._fills = fills.astype(float)
        self._body_of = np.repeat(np.arange(len(bodies)), [len(body.parts) for body in bodies])
        self._is_ground = np.array([body.is_ground for body in bodies])
        # The last pose is the world's own origin, whose apparent motion is the ego motion.
        poses = np.array([*(body.pose for body in bodies), Pose()], float)
        if still:
            poses[:, 2:] = 0
        self._is_moving = np.abs(poses[:, 2:]).max(axis=(1, 2)) > 0
        seen = np.linalg.inv(_trajectories(np.array([sensor], float))) @ _trajectories(poses)
        self._motions = seen[::-1] @ np.linalg.inv(seen)
        in_body = affine(Rotation.from_rotvec(turns).as_matrix() * sizes[:, None] / 2, centres)
        self._placements = seen[:, self._body_of] @ in_body
        tints = rng.uniform(0.1, 0.9, (len(bodies), 3))[self._body_of]
        self._colors = (tints + rng.normal(0, 0.1, tints.shape)).clip(0, 1)
        self._stripes = rng.normal(0, 2, (len(parts), 3))

    def distances(
        self, frame: int, directions: Float[np.ndarray, "r 3"]
    ) -> tuple[Float[np.ndarray, "r"], Int[np.ndarray, "r"]]:
        """How far each unit direction reaches (inf for the sky), and the part it hits."""
        return cast(directions, self._shapes, self._placements[frame], self._fills)

    def carried(self, frame: int, hits: Hits) -> Float[np.ndarray, "n 3"]:
        """Where points of this frame are in the other one."""
        motions = self._motions[frame, :, :3].take(self._body_of[hits.parts], axis=0)
        return np.einsum("nij,nj->ni", motions[..., :3], hits.points) + motions[..., 3]

    def scene(self, source: Hits, target: Hits) -> Scene:
        moved = self.carried(0, source)
        clouds = (
            Cloud(hits.points.astype(np.float32), colors=self._paint(hits.parts, in_target))
            for hits, in_target in ((source, moved), (target, target.points))
        )
        pair = Pair(next(clouds), next(clouds), (moved - source.points).astype(np.float32))
        body = self._body_of[source.parts]
        return Scene(pair, self._motions[0, -1], body, self._is_moving[body], self._is_ground[body])

    def _paint(
        self, parts: Int[np.ndarray, "n"], in_target: Float[np.ndarray, "n 3"]
    ) -> Float[np.ndarray, "n 3"]:
        """Striped colours. Both frames are painted at the target's moment, so stripes move with bodies."""
        shade = 0.8 + 0.2 * np.sin(np.einsum("ni,ni->n", in_target, self._stripes[parts]).astype(np.float32))
        return (self._colors[parts] * shade[:, None]).astype(np.float32)


def _trajectories(poses: Float[np.ndarray, "b 4 3"]) -> Float[np.ndarray, "2 b 4 4"]:
    position, turn, shift, spin = poses.swapaxes(0, 1)
    before = Rotation.from_rotvec(turn).as_matrix()
    after = Rotation.from_rotvec(spin).as_matrix() @ before
    return np.stack([affine(before, position), affine(after, position + shift)])


def affine(
    linear: Float[np.ndarray, "b 3 3"], offset: Float[np.ndarray, "b 3"]
) -> Float[np.ndarray, "b 4 4"]:
    matrices = np.tile(np.eye(4), (len(linear), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = linear, offset
    return matrices
