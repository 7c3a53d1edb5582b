"""The one core behind a pair, a live stream and a stored log: a sliding window of prepared scans."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from spflow_jax.axes import basis
from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.threads import together
from spflow_jax.methods.frame import Frame
from spflow_jax.methods.protocol import ScanMethod, ScanPair, flow_motion
from spflow_jax.methods.registry import Method, find_method
from spflow_jax.methods.report import report
from spflow_jax.methods.result import FlowEstimate
from spflow_jax.methods.rigid.config import DEFAULTS, RigidConfig
from spflow_jax.methods.rigid.ego import Ego, find_ego
from spflow_jax.methods.rigid.own_vehicle import own_vehicle
from spflow_jax.methods.rigid.scan import Scan, prepare_scan
from spflow_jax.methods.rigid.sight import Witness
from spflow_jax.methods.rigid.skew import deskew_pair
from spflow_jax.methods.rigid.tracks import Tracks
from spflow_jax.types import Cloud, valid_rows

logger = logging.getLogger(__name__)

_MOST_WITNESSES = 10  # On each side, however fast the sensor.
_UNRELATED = 0.6  # The ego cost of scans that show different scenes, at least.
_POSE_TOLERANCE = 0.3  # Metres.


class Sweep(NamedTuple):
    """A prepared scan of a log."""

    cloud: Cloud  # Its valid rows.
    valid: Bool[np.ndarray, "rows"]
    scan: Scan
    time: float


class Link(NamedTuple):
    """The step from one sweep to the next, with both scans as deskewed for it."""

    source: Scan
    target: Scan
    ego: Ego
    dt: float
    posed: bool

    def is_as_sure_as(self, other: "Link") -> bool:
        """Whether the ego motion can carry free space across this step, for the other's use."""
        return self.ego.determined and self.ego.cost < other.ego.cost + 0.25


class Window:
    """`links[i]` joins `sweeps[i]` and `sweeps[i + 1]`. The options are those of `estimate`."""

    def __init__(
        self,
        method: str | Method | None = None,
        checkpoint: str | Path | None = None,
        *,
        axes: str | None = None,
        scale: float = 1.0,
        config: RigidConfig = DEFAULTS,
    ) -> None:
        if not 0 < scale < np.inf:
            raise SpflowError(
                f"The scale is {scale}. Give the metres per unit, such as 0.001 for millimetres."
            )
        self.up = None if axes is None else basis(axes)[:, 2].astype(float)
        self.method = find_method(method, checkpoint, axes)
        self.scale, self.config = scale, config
        self.frame: Frame | None = None
        self.sweeps: list[Sweep] = []
        self.links: list[Link] = []
        self.tracks = Tracks()

    def frame_for(self, cloud: Cloud) -> Frame:
        """The working frame, which the first cloud settles."""
        if self.frame is None:
            self.frame = Frame.around(cloud.points[valid_rows(cloud.points)], self.scale)
        return self.frame

    def prepare(self, cloud: Cloud, time: float) -> Sweep:
        """The sweep of a cloud that has a valid row."""
        frame, valid = self.frame_for(cloud), valid_rows(cloud.points)
        cloud = cloud if valid.all() else cloud.take(valid)
        return Sweep(
            cloud,
            valid,
            prepare_scan(frame.inward(cloud.points), self.config, self.up, cloud.times, frame.is_map),
            time,
        )

    def link(
        self,
        source: Sweep,
        target: Sweep,
        before: tuple[Ego, float] | None = None,
        pose: RigidTransform | None = None,
        guess: RigidTransform | None = None,
    ) -> Link:
        """Finds the ego motion. `before` is the last step's, with its seconds. The rest is the user's."""
        frame, dt = self.frame_for(source.cloud), target.time - source.time
        if not 0 < dt < np.inf:
            raise SpflowError(f"The time step is {dt} s. Each scan must be later than the one before.")
        prior = None
        if before is not None and before[0].cost < _UNRELATED:  # Scans that did not match foretell nothing.
            prior = before[0]._replace(motion=before[0].motion.scaled(dt / before[1]))
        pose, guess = (motion and frame.motion_inward(motion) for motion in (pose, guess))
        if pose is not None:
            guess, prior = guess or (prior and prior.motion), Ego(pose, prior.cost if prior else 0.0)
        reach = max(self.config.sensor_speed * dt, 2.0)
        # Finding the ego motion leaves a core free for the source's graph.
        ego = together(lambda: find_ego(source.scan, target.scan, reach, prior, guess), source.scan.link)[0]
        first, second, motion = deskew_pair(source.scan, target.scan, ego.motion, dt)
        if (
            pose is not None
            and (gap := np.linalg.norm(motion.translation - pose.translation)) > _POSE_TOLERANCE
        ):
            logger.warning("The scans contradict the given pose by %.2f m, and overrule it.", gap)
        return Link(first, second, ego._replace(motion=motion), dt, pose is not None)

    def solve(self, index: int) -> FlowEstimate:
        """The result of `links[index]`. Links must be solved in order, since tracks carry over."""
        source, target, link = self.sweeps[index], self.sweeps[index + 1], self.links[index]
        own = np.zeros(len(link.source.areas), bool)
        if not self.frame_for(source.cloud).is_map:  # There, nothing keeps its place by riding along.
            own = own_vehicle(link.source, link.target, link.ego.motion)
        scan = link.source._replace(non_ground=link.source.non_ground & ~own)
        clouds = source.cloud, target.cloud
        pair = ScanPair(scan, self._witnesses(index), clouds, link.posed, self.tracks.live, self.config)
        on_scans = isinstance(self.method, ScanMethod)
        motion = (
            self.method.solve(pair) if isinstance(self.method, ScanMethod) else flow_motion(self.method, pair)
        )
        result, self.tracks = report(
            pair, motion, own, self.tracks, self.frame_for(source.cloud), source.valid, self.scale
        )
        return replace(result, fit=0.0) if on_scans and not link.ego.determined else result

    def reaches(self, seconds: float, count: int) -> bool:
        """Whether a scan so many seconds and scans from a pair is still consulted for it."""
        return count <= 1 or (seconds < 1.05 * self.config.window and count <= _MOST_WITNESSES)

    def _witnesses(self, index: int) -> list[Witness]:
        """The target, then on each side the nearest scan and the furthest in reach, nearest first."""
        link = self.links[index]
        target = Witness(link.target, link.dt, link.ego.motion)
        earlier, later = [Witness(link.source, 0.0, RigidTransform.identity())], [target]
        for step in reversed(self.links[:index]):
            if not (step.is_as_sure_as(link) and self.reaches(step.dt - earlier[-1].seconds, len(earlier))):
                break
            earlier.append(
                Witness(
                    step.source, earlier[-1].seconds - step.dt, step.ego.motion.inverse() @ earlier[-1].ego
                )
            )
        for step in self.links[index + 1 :]:
            if not (
                step.is_as_sure_as(link) and self.reaches(later[-1].seconds + step.dt - link.dt, len(later))
            ):
                break
            later.append(Witness(step.target, later[-1].seconds + step.dt, step.ego.motion @ later[-1].ego))
        chosen = [witness for side in (earlier, later) for witness in side[1:2] + side[2:][-1:]]
        return [target, *sorted(chosen, key=lambda witness: abs(witness.seconds - link.dt / 2))]
