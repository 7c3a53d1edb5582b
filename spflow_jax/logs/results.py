"""A folder of results, read back in the world's frame."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.axes import basis
from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.io.flows import read_flow
from spflow_jax.io.logs import Log, open_log
from spflow_jax.logs.manifest import Manifest, Step


class Sighting(NamedTuple):
    """A moving object in one scan, in the world's frame. The box's axes are the columns of `rotation`."""

    id: int
    centre: Float[np.ndarray, "3"]
    size: Float[np.ndarray, "3"]
    rotation: Float[np.ndarray, "3 3"]
    velocity: Float[np.ndarray, "3"]
    points: int
    step: Step


class Results:
    """The world's frame is the first scan's, or that of the given poses. Units are the scans'."""

    def __init__(self, manifest: Manifest, scans: Log | None = None) -> None:
        self.manifest, self.steps, self._scans = manifest, manifest.steps, scans
        self.scale: float = manifest.header["scale"]

    @classmethod
    def open(cls, folder: str | Path) -> "Results":
        manifest = Manifest.load(Path(folder))
        if not manifest.steps:
            inner = sorted(path.parents[1] for path in Path(folder).glob("*/.spflow/manifest.jsonl"))
            remedy = (
                f"Name one log's, such as {inner[0]}" if inner else f"Run: spflow estimate LOG -o {folder}"
            )
            raise SpflowError(f"{folder} does not hold a log's results from this release. {remedy}")
        return cls(manifest)

    @cached_property
    def poses(self) -> list[RigidTransform]:
        """From the sensor to the world, for the source of each step and then the last target."""
        advances = (RigidTransform(np.array(step.ego_motion)).inverse() for step in self.steps)
        poses = list(accumulate(advances, RigidTransform.__matmul__, initial=RigidTransform.identity()))
        given = (RigidTransform(np.array(s.pose)) @ poses[s.number].inverse() for s in self.steps if s.pose)
        world = next(given, RigidTransform.identity())
        return [world @ pose for pose in poses]

    @property
    def distance(self) -> float:
        """The length of the sensor's path."""
        return float(np.linalg.norm(np.diff([pose.translation for pose in self.poses], axis=0), axis=1).sum())

    @cached_property
    def up(self) -> Float[np.ndarray, "3"]:
        """The world's vertical: the mean normal of the ground, or else by the given axes, or else z."""
        ups = [self.poses[step.number].rotation @ step.up for step in self.steps if step.up]
        axes = self.manifest.header["axes"]
        total = np.sum(ups or [self.poses[0].rotation @ basis(axes or "flu")[:, 2]], axis=0)
        return total / np.linalg.norm(total)

    @cached_property
    def sightings(self) -> list[list[Sighting]]:
        """The moving objects of each step."""

        def placed(step: Step, pose: RigidTransform) -> Iterator[Sighting]:
            for row in step.objects:
                turned = pose.rotation @ row[7:16].reshape(3, 3), pose.rotation @ row[16:19]
                yield Sighting(int(row[0]), pose.apply(row[1:4]), row[4:7], *turned, int(row[19]), step)

        return [list(placed(step, self.poses[step.number])) for step in self.steps]

    @cached_property
    def tracks(self) -> dict[int, list[Sighting]]:
        """The sightings of each object, in time order."""
        tracks = defaultdict(list)
        for sightings in self.sightings:
            for sighting in sightings:
                tracks[sighting.id].append(sighting)
        return dict(tracks)

    def fields(self, step: Step) -> dict[str, np.ndarray]:
        """A step's flow file, in its scan's frame. The compact form is completed from the log."""
        path = self.manifest.folder / step.file
        if not path.is_file():
            raise SpflowError(f"{path} is missing. Run spflow estimate again to make it.")
        return read_flow(path, self._source(step) if self.manifest.header["compact"] else None)

    def _source(self, step: Step) -> object:
        header = self.manifest.header
        try:
            self._scans = self._scans or open_log(header["log"], **header["reading"])
            return self._scans[step.source].read()
        except (SpflowError, IndexError) as error:
            raise SpflowError(
                f"Compact flow needs its scans, and {header['log']} has moved or changed. "
                f"Run spflow estimate on the log again, into {self.manifest.folder}."
            ) from error


def read_results(folder: str | Path) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """The results of a log in time order, whatever their format.

    Args:
        folder: Where `estimate_log` or `spflow estimate` wrote one log's results.

    Yields:
        A scan's name, and its arrays as from `read_flow`, in the scan's frame. They include `time`, in
        seconds, and `pose`, the 4 × 4 matrix from that frame to the world's.
    """
    results = Results.open(folder)
    for step in results.steps:
        placement = {"time": np.array(step.time), "pose": results.poses[step.number].matrix}
        yield step.name, results.fields(step) | placement
