"""Flow along a log of scans: live, from the past alone, or stored, looking both ways in time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.threads import together
from spflow_jax.methods.estimation import CloudLike, as_motion, usable_cloud
from spflow_jax.methods.frame import Frame
from spflow_jax.methods.registry import Method
from spflow_jax.methods.result import FlowEstimate
from spflow_jax.methods.rigid.ego import Ego
from spflow_jax.methods.rigid.tracks import Track, Tracks
from spflow_jax.methods.window import Window

Bookmark = dict[str, Any]


class Stream:
    """Scene flow for scans as they arrive. Memory and time for each scan stay flat.

    Args:
        method, checkpoint, options: As for `estimate`: `axes`, `scale` and `config`.
        dt: Seconds between scans that come with no time.
        initial_motion: A guess at the first pair's ego motion.
        ego_motion: The known ego motion of every pair that comes with no poses, such as the identity for a
            fixed sensor.
    """

    def __init__(
        self,
        method: str | Method | None = None,
        checkpoint: str | Path | None = None,
        *,
        dt: float = 0.1,
        initial_motion: ArrayLike | None = None,
        ego_motion: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        if not 0 < dt < np.inf:
            raise SpflowError(f"dt is {dt}. Give the seconds between scans, such as 0.1.")
        self._window, self._dt = Window(method, checkpoint, **options), dt
        self._guess, self._known = (
            as_motion(initial_motion, "initial_motion"),
            as_motion(ego_motion, "ego_motion"),
        )
        self._pose: RigidTransform | None = None
        self._dropped = 0  # Scans that have left the window.
        self._before: tuple[Ego, float] | None = None  # The step that led into the window.

    def push(
        self, scan: CloudLike, time: float | None = None, pose: ArrayLike | None = None
    ) -> FlowEstimate | None:
        """The result from the scan before to this one, or None for the first. A refused scan changes nothing.

        Args:
            scan: A file, cloud or (n, 3 or more) array, best in the sensor's frame.
            time: Its time stamp in seconds.
            pose: Its 4 × 4 sensor-to-world pose, if one is known.
        """
        self._append(scan, time, pose)
        if not self._window.links:
            return None
        self._forget(len(self._window.links) - 1)
        return self._window.solve(len(self._window.links) - 1)

    def _append(self, scan: CloudLike, time: float | None, pose: ArrayLike | None) -> None:
        window, placed = self._window, as_motion(pose, "The pose")
        if time is None:
            time = window.sweeps[-1].time + self._dt if window.sweeps else 0.0
        if not np.isfinite(time):
            raise SpflowError(f"The scan's time is {time}. Give its time stamp in seconds.")
        sweep = window.prepare(usable_cloud(scan, "The scan", window.scale), float(time))
        if window.sweeps:
            before = (window.links[-1].ego, window.links[-1].dt) if window.links else self._before
            known = placed.inverse() @ self._pose if placed and self._pose else self._known
            window.links.append(
                window.link(window.sweeps[-1], sweep, before, known, None if before else self._guess)
            )
        window.sweeps.append(sweep)
        self._pose = placed

    def _forget(self, index: int) -> int:
        """Drops the scans that are out of reach of `sweeps[index]`, and gives that sweep's new index."""
        window = self._window
        while not window.reaches(window.sweeps[index].time - window.sweeps[0].time, index):
            window.sweeps.pop(0)
            link = window.links.pop(0)
            self._before, self._dropped, index = (link.ego, link.dt), self._dropped + 1, index - 1
        return index

    def _bookmark(self, index: int) -> Bookmark:
        """All that the scans in the window cannot give again, for going on at `links[index]`."""
        frame, tracks, before = self._window.frame, self._window.tracks, self._before
        assert frame is not None
        return {
            "first": self._dropped,
            "index": index,
            "frame": [frame.origin.tolist(), frame.zoom],
            "before": before and [before[0].motion.matrix.tolist(), *before[0][1:], before[1]],
            "tracks": [[t.id, t.points.tolist(), t.velocity.tolist(), t.unseen] for t in tracks.live],
            "last_id": tracks.last_id,
        }

    def _resume(self, bookmark: Bookmark) -> int:
        self._dropped, (origin, zoom) = bookmark["first"], bookmark["frame"]
        if bookmark["before"]:
            matrix, cost, determined, dt = bookmark["before"]
            self._before = Ego(RigidTransform(np.array(matrix)), cost, determined), dt
        live = (
            Track(number, np.array(at), np.array(v), unseen) for number, at, v, unseen in bookmark["tracks"]
        )
        self._window.frame, self._window.tracks = (
            Frame(np.array(origin), zoom),
            Tracks(tuple(live), bookmark["last_id"]),
        )
        return int(bookmark["index"])


def track_log(
    scans: Iterable[tuple[CloudLike, float | None, ArrayLike | None]],
    bookmark: Bookmark | None = None,
    **options: Any,
) -> Iterator[tuple[FlowEstimate, Bookmark]]:
    """A result for each consecutive pair of a stored log, from the scans before and after it.

    Args:
        scans: Each is the arguments of `Stream.push`: the scan, its time and its pose. They are read lazily.
        bookmark: One that came with a result, which JSON can store. With the scans from index
            `bookmark["first"]` on, the log goes on after that result exactly as it would have.
        options: Those of `Stream`.
    """
    stream, scans = Stream(**options), iter(scans)
    window, index = stream._window, stream._resume(bookmark) if bookmark else 0

    def sees_enough() -> bool:
        ahead = window.sweeps[index + 1 :]
        return len(ahead) > 1 and not window.reaches(ahead[-1].time - ahead[0].time, len(ahead) - 1)

    def append(scan: tuple[CloudLike, float | None, ArrayLike | None] | None) -> None:
        if scan is not None:
            stream._append(*scan)

    while True:
        while not sees_enough() and (scan := next(scans, None)) is not None:
            append(scan)
        if index >= len(window.links):
            return
        # The next scan is out of this pair's reach, so it can be prepared meanwhile.
        scan = next(scans, None)
        result = together(lambda: window.solve(index), lambda: append(scan))[0]  # noqa: B023
        index = stream._forget(index + 1)
        yield result, stream._bookmark(index)
