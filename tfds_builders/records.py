"""From a pair as the raw files give it to the record that is stored."""

import logging
import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from spflow_jax.data.dataset import Annotation, Teacher, with_time_step
from spflow_jax.errors import SpflowError
from spflow_jax.types import Cloud, Vectors, valid_rows

log = logging.getLogger("spflow_jax.datasets")

FEWEST_POINTS = 3

_CLOUD_PARTS = ("points", "normals", "colors")
# The arrays of a record, with the shape of one row. One that a data set lacks has no rows.
FIELDS: dict[str, tuple[tuple[int, ...], type]] = {
    **{f"{side}_{part}": ((3,), np.float32) for side in ("source", "target") for part in _CLOUD_PARTS},
    "source_rows": ((), np.int32),
    "flow": ((3,), np.float32),
    "teacher_flow": ((3,), np.float32),
    "teacher_confidence": ((), np.float32),
    "annotation_ego_flow": ((3,), np.float32),
    "annotation_category": ((), np.uint8),
    "annotation_scored": ((), np.bool_),
}
SCALARS = {"name": np.str_, "dt": np.float32, "source_size": np.int64}
Record = dict[str, Any]


class RawPair(NamedTuple):
    """Two clouds in metres, in the builder's `AXES`, with every row of the raw files in their order.

    Attributes:
        flow: The true flow of each source row, ego motion included, if it is known.
        source_cut, target_cut: Rows that the protocol leaves out.
        source_ground, target_ground: Rows that a teacher sees, and that are not stored.
        annotation: Classes, and which source rows are scored.
    """

    source: Cloud
    target: Cloud
    flow: Vectors | None = None
    source_cut: Bool[np.ndarray, "n"] | None = None
    target_cut: Bool[np.ndarray, "m"] | None = None
    source_ground: Bool[np.ndarray, "n"] | None = None
    target_ground: Bool[np.ndarray, "m"] | None = None
    annotation: Annotation | None = None


class Entry(NamedTuple):
    """A pair that has been found and not yet read.

    Attributes:
        name: Unique in its split. Files of predictions are named after it.
        files: Everything that `read` depends on. A change in their content leads to a new build.
        read: Called from any thread. A `SpflowError` leaves the pair out.
        dt: Seconds from the source to the target, if that is known.
        scans: What identifies its source and target, where one file holds many scans.
    """

    name: str
    files: tuple[Path, ...]
    read: Callable[[], RawPair]
    dt: float | None = None
    scans: tuple[Hashable, ...] = ()


def entry(name: str, read: Callable[..., RawPair], *files: Path, dt: float | None = None) -> Entry:
    """The pair that `read(*files)` gives, whose clouds are `dt` seconds apart."""
    return Entry(name, files, partial(read, *files), dt)


@dataclass(frozen=True)
class Subsampling:
    """How many random points of a cloud are stored, and within how many metres its normals are fitted."""

    points: int | None = None
    normal_radius: float = np.inf


def make_record(entry: Entry, subsampling: Subsampling, teacher: Teacher | None) -> tuple[Record, int]:
    """The record of a pair, and how many rows had no return. A pair that is of no use raises SpflowError."""
    raw = entry.read()
    _check_shapes(raw)
    # Rows correspond in some raw files. Each cloud gets an order of its own before anything else sees it.
    rng = np.random.default_rng(zlib.crc32(entry.name.encode(errors="replace")))
    rows, stored, dropped = [], [], 0
    for cloud, flow, cut, ground in (
        (raw.source, raw.flow, raw.source_cut, raw.source_ground),
        (raw.target, None, raw.target_cut, raw.target_ground),
    ):
        valid = valid_rows(cloud.points, cloud.normals, cloud.colors, flow)
        kept = np.ones_like(valid) if cut is None else ~cut
        dropped += int((kept & ~valid).sum())
        rows.append(rng.permutation(np.flatnonzero(kept & valid))[: subsampling.points])
        stored.append(np.ones(len(rows[-1]), bool) if ground is None else ~ground[rows[-1]])
        if stored[-1].sum() < FEWEST_POINTS:
            raise SpflowError(f"Under {FEWEST_POINTS} points of a cloud are left after the cuts.")

    source_rows = rows[0][stored[0]]
    fields = {
        **_cloud_fields("source", raw.source.take(source_rows), subsampling),
        **_cloud_fields("target", raw.target.take(rows[1][stored[1]]), subsampling),
        "source_rows": source_rows,
        "flow": None if raw.flow is None else raw.flow[source_rows],
    }
    if raw.annotation is not None:
        fields |= {f"annotation_{part}": v[source_rows] for part, v in raw.annotation._asdict().items()}
    if teacher is not None:
        clouds = (Cloud(c.points, times=c.times).take(r) for c, r in zip(raw[:2], rows, strict=True))
        labels = with_time_step(teacher, entry.dt)(*clouds)
        # A teacher gives NaN where it declines to label a point.
        known = np.isfinite(labels.flow).all(axis=1)
        fields["teacher_flow"] = np.where(known[:, None], labels.flow, 0)[stored[0]]
        fields["teacher_confidence"] = np.where(known, labels.confidence, 0)[stored[0]]
        if not labels.confidence.any():
            log.warning("The teacher has no labels for %s: its scans do not fit each other.", entry.name)
    record: Record = {
        name: np.empty((0, *row), dtype) if fields.get(name) is None else np.asarray(fields[name], dtype)
        for name, (row, dtype) in FIELDS.items()
    }
    name = entry.name.encode(errors="replace")
    return record | {"name": name, "dt": entry.dt or np.nan, "source_size": len(raw.source.points)}, dropped


def _check_shapes(raw: RawPair) -> None:
    for side, cloud, flow in (("source", raw.source, raw.flow), ("target", raw.target, None)):
        shapes = [np.shape(field) for field in (*cloud[:3], flow) if field is not None]
        if set(shapes) != {(len(cloud.points), 3)}:
            raise SpflowError(f"The {side}'s arrays have the shapes {shapes}. Each must be n × 3.")


def _cloud_fields(side: str, cloud: Cloud, subsampling: Subsampling) -> dict[str, np.ndarray | None]:
    if cloud.normals is None:
        from spflow_jax.geometry.normals import estimate_normals  # Only a build waits for numba.

        cloud = cloud._replace(normals=estimate_normals(cloud.points, radius=subsampling.normal_radius))
    return {f"{side}_{part}": getattr(cloud, part) for part in _CLOUD_PARTS}
