"""A built split, read at random."""

import hashlib
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from spflow_jax.data.protocol import Protocol
from spflow_jax.errors import SpflowError
from spflow_jax.types import Cloud, Pair, Vectors

log = logging.getLogger("spflow_jax.datasets")

FINGERPRINT_PREFIX = "raw-"


class TeacherLabels(NamedTuple):
    """An estimator's flow for each source point, in metres, and its confidence in [0, 1]. Never true flow."""

    flow: Vectors
    confidence: Float[np.ndarray, "n"]


class Annotation(NamedTuple):
    """What scoring by class needs to know of each source point. Methods never see it."""

    ego_flow: Vectors  # In metres: the flow that the point would have if it stood still.
    category: UInt8[np.ndarray, "n"]  # A place in `argoverse.CATEGORIES`.
    scored: Bool[np.ndarray, "n"]


# Takes a source and a target, and may take `dt` as well.
Teacher = Callable[..., TeacherLabels]


def with_time_step[Result](function: Callable[..., Result], dt: float | None) -> Callable[..., Result]:
    """A method or teacher with `dt`, in seconds, filled in if it is known and the function takes it."""
    takes_it = dt is not None and "dt" in inspect.signature(function).parameters
    return partial(function, dt=dt) if takes_it else function


@dataclass(frozen=True)
class Dataset:
    """A random-access source of pairs for grain, safe to read from several threads.

    Pairs are in metres in the frame `axes`, float32 and read-only, of any size, with normals. Each cloud's
    rows are in a random order of their own.
    """

    name: str
    split: str
    axes: str
    raw_axes: str  # The frame of the raw files.
    protocol: Protocol
    fingerprint: str  # Of the raw content and the options, wherever the files lie.
    has_colors: bool
    has_flow: bool
    has_teacher_labels: bool
    has_annotation: bool
    found: int = field(repr=False)  # Pairs at hand in the split. A selection holds fewer.
    expected: int | None = field(repr=False)  # Pairs in the whole public split.
    dropped_rows: int = field(repr=False)  # Those with no return.
    names: Sequence[str] = field(repr=False)
    positions: Sequence[int] = field(repr=False)  # Of each pair in the whole split.
    time_steps: Sequence[float | None] = field(repr=False)  # Seconds from each source to its target.
    folder: Path = field(repr=False)
    records: Sequence[Mapping[str, np.ndarray]] = field(repr=False)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Pair:
        return self._pair(self._record(index))

    def __iter__(self) -> Iterator[Pair]:
        return (self[index] for index in range(len(self)))

    def with_teacher_labels(self, index: int) -> tuple[Pair, TeacherLabels]:
        """A pair without its true flow, and the teacher's labels for its source."""
        if not self.has_teacher_labels:
            raise SpflowError(
                f"The {self.split} split of '{self.name}' has no teacher's labels. Set data.teacher."
            )
        record = self._record(index)
        labels = TeacherLabels(*(record[f"teacher_{part}"] for part in TeacherLabels._fields))
        return self._pair(record)._replace(flow=None), labels

    def annotated(self, index: int) -> tuple[Pair, Annotation | None]:
        """A pair, and the classes and masks that its protocol scores by, if it has any."""
        record = self._record(index)
        annotation = Annotation(*(record[f"annotation_{part}"] for part in Annotation._fields))
        return self._pair(record), annotation if self.has_annotation else None

    def raw_rows(self, index: int) -> tuple[Int[np.ndarray, "n"], int]:
        """The row of the raw source cloud that each stored source point came from, and that cloud's size."""
        record = self._record(index)
        return record["source_rows"], int(record["source_size"])

    def describe(self) -> str:
        """Such as 'ft3d_s, train split, 13 of 19,640 pairs'."""
        whole = f" of {self.expected:,}" if self.expected and self.found < self.expected else ""
        noun = "pair" if self.found == 1 and not whole else "pairs"
        return f"{self.name}, {self.split} split, {self.found:,}{whole} {noun}"

    def has_fingerprint(self, saved: str) -> bool:
        """Whether this is the data that a run with the fingerprint `saved` was trained on.

        Runs of format version 1 hold a digest of the stored arrays. Where a ground finder, a teacher or the
        rule for missing returns shaped those, it cannot be had again, and the data passes with a warning.
        """
        if saved.startswith(FINGERPRINT_PREFIX):
            return saved == self.fingerprint
        if self.has_teacher_labels or self.dropped_rows or self.name in ("folder", "av2"):
            log.warning("This run comes from an older release, so its training data cannot be verified.")
            return True
        digest = hashlib.sha256()
        for record in map(self._record, range(len(self))):
            for name in ("source_points", "target_points", "source_colors", "target_colors"):
                digest.update(record[name].tobytes())
        return saved == digest.hexdigest()[:16]

    def _record(self, index: int) -> Mapping[str, np.ndarray]:
        position = range(len(self))[index]
        try:
            return self.records[position]
        except (RuntimeError, IndexError) as error:
            raise SpflowError(f"{self.folder} is damaged ({error}). Delete it to build it again.") from error

    def _pair(self, record: Mapping[str, np.ndarray]) -> Pair:
        source, target = (
            Cloud(
                record[f"{side}_points"],
                record[f"{side}_normals"],
                record[f"{side}_colors"] if self.has_colors else None,
            )
            for side in ("source", "target")
        )
        return Pair(source, target, record["flow"] if self.has_flow else None)
