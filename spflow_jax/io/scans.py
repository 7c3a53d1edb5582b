"""A log and its scans, whether they lie in a folder or in a recording."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.types import Cloud


@dataclass(frozen=True, eq=False)
class Scan(ABC):
    """One scan of a log, not yet read. It can be pickled, and read from any thread.

    Attributes:
        name: Unique in its log, and fit for a file's name.
        time: In seconds, on the log's own clock.
        pose: From the sensor to the world, if poses were asked for and cover its time.
        path: The file or recording that holds it.
    """

    name: str
    time: float
    pose: Float[np.ndarray, "4 4"] | None
    path: Path

    @abstractmethod
    def read(self) -> Cloud:
        """Its points in the sensor's frame. Raises `SpflowError` if it is damaged or too large."""

    @abstractmethod
    def signature(self) -> str:
        """A digest that changes whenever its points do."""


class Log(tuple[Scan, ...]):
    """Scans in time order. `notes` are sentences for the user, such as that a recording was cut short."""

    notes: list[str]

    def __new__(cls, scans: Iterable[Scan], notes: Iterable[str] = ()) -> "Log":
        log = super().__new__(cls, scans)
        log.notes = list(notes)
        return log


class LogOptions(NamedTuple):
    """The options of `open_log`."""

    times: Path | None
    dt: float | None
    topic: str | None
    poses: str | Path | None
    columns: tuple[str, ...] | None
    scale: float


def known_poses(
    poses: Float[np.ndarray, "count 4 4"] | None, count: int, notes: list[str]
) -> list[Float[np.ndarray, "4 4"] | None]:
    """Each scan's pose, with None in place of NaN, which is added to `notes`."""
    if poses is None:
        return [None] * count
    known = np.isfinite(poses).all(axis=(1, 2))
    if not known.all():
        notes.append(
            f"The poses do not cover {count - known.sum()} of {count} scans, whose motion is estimated."
        )
    return [pose if is_known else None for pose, is_known in zip(poses, known, strict=True)]
