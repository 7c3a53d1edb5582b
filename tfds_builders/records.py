"""From a pair as the raw files give it to the record that is stored."""

import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from spflow_jax.data.dataset import Annotation, Teacher
from spflow_jax.errors import SpflowError
from spflow_jax.types import Cloud, Vectors, valid_rows

log = logging.getLogger("spflow_jax.datasets")

FEWEST_POINTS = 3

# Every field of a record, with the shape of one row. A field that a data set lacks has no rows.
FIELDS: dict[str, tuple[tuple[int, ...], type]] = {
    **{f"{side}_{part}": ((3,), np.float32) for side in ("source", "target") for part in Cloud._fields[:3]},
    "flow": ((3,), np.float32),
    "teaching_flow": ((3,), np.float32),
    "teaching_confidence": ((), np.float32),
    "annotation_ego_flow": ((3,), np.float32),
    "annotation_category": ((), np.uint8),
    "annotation_scored": ((), np.bool_),
}
Record = dict[str, np.ndarray]


class RawPair(NamedTuple):
    """A pair after its protocol's cuts. Its ground is still there, for a teacher to see."""

    source: Cloud
    target: Cloud
    flow: Vectors | None = None
    source_ground: Bool[np.ndarray, "n"] | None = None
    target_ground: Bool[np.ndarray, "m"] | None = None
    annotation: Annotation | None = None


class Entry(NamedTuple):
    """A pair that has been found and not yet read."""

    name: str
    files: tuple[Path, ...]
    read: Callable[[], RawPair]


@dataclass(frozen=True)
class Thinning:
    """How many points of a cloud are stored, and how far its normals look."""

    points: int | None = None
    normal_radius: float = np.inf


def make_record(entry: Entry, thinning: Thinning, teacher: Teacher | None) -> tuple[Record | None, int]:
    """The record, or None when too few points are left, and the number of non-finite rows dropped."""
    raw = entry.read()
    source_finite, target_finite = valid_rows(*raw.source[:3], raw.flow), valid_rows(*raw.target[:3])
    dropped = int((~source_finite).sum() + (~target_finite).sum())
    # Rows correspond in some raw files. Each cloud gets an order of its own before anything else sees it.
    rng = np.random.default_rng(zlib.crc32(entry.name.encode(errors="replace")))
    source_rows, target_rows = (
        rng.permutation(np.flatnonzero(finite))[: thinning.points]
        for finite in (source_finite, target_finite)
    )
    source_kept, target_kept = (
        np.ones(len(rows), bool) if ground is None else ~ground[rows]
        for rows, ground in ((source_rows, raw.source_ground), (target_rows, raw.target_ground))
    )
    if min(source_kept.sum(), target_kept.sum()) < FEWEST_POINTS:
        return None, dropped

    rows = source_rows[source_kept]
    fields = {
        **_cloud_fields("source", raw.source.take(rows), thinning),
        **_cloud_fields("target", raw.target.take(target_rows[target_kept]), thinning),
        "flow": None if raw.flow is None else raw.flow[rows],
    }
    if raw.annotation is not None:
        fields |= {f"annotation_{part}": field[rows] for part, field in raw.annotation._asdict().items()}
    if teacher is not None:
        try:
            teaching = teacher(Cloud(raw.source.points[source_rows]), Cloud(raw.target.points[target_rows]))
        except SpflowError as error:
            raise SpflowError(f"The teacher cannot label the pair {entry.name}. {error}") from error
        if not teaching.confidence.any():
            log.warning("The pair %s teaches nothing: its scans do not fit each other.", entry.name)
        fields |= {f"teaching_{part}": field[source_kept] for part, field in teaching._asdict().items()}
    record: Record = {
        name: np.empty((0, *row), dtype) if fields.get(name) is None else np.asarray(fields[name], dtype)
        for name, (row, dtype) in FIELDS.items()
    }
    return record, dropped


def _cloud_fields(side: str, cloud: Cloud, thinning: Thinning) -> dict[str, np.ndarray | None]:
    if cloud.normals is None:
        from spflow_jax.geometry.normals import estimate_normals  # Only a build waits for numba.

        cloud = cloud._replace(normals=estimate_normals(cloud.points, radius=thinning.normal_radius))
    return {f"{side}_{part}": field for part, field in cloud._asdict().items()}
