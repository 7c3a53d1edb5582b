"""A built split, read at random."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8

from spflow_jax.data.protocol import Protocol
from spflow_jax.errors import SpflowError
from spflow_jax.types import Cloud, Pair, Vectors


class Teaching(NamedTuple):
    """An estimator's flow for each source point, and its confidence in [0, 1]. Never true flow."""

    flow: Vectors
    confidence: Float[np.ndarray, "n"]


class Annotation(NamedTuple):
    """What scoring by class needs to know of each source point. Methods never see it."""

    ego_flow: Vectors
    category: UInt8[np.ndarray, "n"]
    scored: Bool[np.ndarray, "n"]


Teacher = Callable[[Cloud, Cloud], Teaching]


@dataclass(frozen=True)
class Dataset:
    """A random-access source of pairs for grain, safe to read from several threads.

    Pairs are float32 and read-only, of any size, with normals. Each cloud's rows are in a random order of
    their own.
    """

    name: str
    split: str
    axes: str
    protocol: Protocol
    fingerprint: str  # Of the stored points, colours and teaching, wherever the raw files lie.
    has_colors: bool
    has_flow: bool
    has_teaching: bool
    has_annotation: bool
    expected: int | None = field(repr=False)  # The number of pairs in the whole public split.
    names: Sequence[str] = field(repr=False)
    folder: Path = field(repr=False)
    records: Sequence[Mapping[str, np.ndarray]] = field(repr=False)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Pair:
        return self._pair(self._record(index))

    def __iter__(self) -> Iterator[Pair]:
        return (self[index] for index in range(len(self)))

    def taught(self, index: int) -> tuple[Pair, Teaching]:
        """A pair without its true flow, and the teacher's labels for its source."""
        if not self.has_teaching:
            raise SpflowError(f"The {self.split} split of '{self.name}' has no teaching. Set data.teacher.")
        record = self._record(index)
        teaching = Teaching(*(record[f"teaching_{part}"] for part in Teaching._fields))
        return self._pair(record)._replace(flow=None), teaching

    def annotated(self, index: int) -> tuple[Pair, Annotation | None]:
        """A pair, and the classes and masks that its protocol scores by, if it has any."""
        record = self._record(index)
        annotation = Annotation(*(record[f"annotation_{part}"] for part in Annotation._fields))
        return self._pair(record), annotation if self.has_annotation else None

    def describe(self) -> str:
        """Such as 'ft3d_s, train split, 13 of 19,640 pairs'."""
        whole = f" of {self.expected:,}" if self.expected and len(self) < self.expected else ""
        noun = "pair" if len(self) == 1 and not whole else "pairs"
        return f"{self.name}, {self.split} split, {len(self):,}{whole} {noun}"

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
