"""Estimated flow as .npz, .ply or .csv: one row for each source row, in the source's order."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.io import compact
from spflow_jax.io.arrays import read_array
from spflow_jax.io.atomic import replacing
from spflow_jax.io.clouds import as_cloud
from spflow_jax.io.failures import parsing
from spflow_jax.io.flow_tables import read_table, write_table
from spflow_jax.io.options import ReadOptions
from spflow_jax.io.ownership import check_replaceable, is_ours
from spflow_jax.types import Cloud

__all__ = ["FLOW_FORMATS", "flow_format", "flow_suffix", "is_ours", "read_flow", "write_flow"]

# Whole files have only gained fields since version 1. Version 2 is the compact form.
FORMAT_VERSION, COMPACT_VERSION = 1, 2
FLOW_FORMATS = {"npz": ".npz", "ply": ".ply", "csv": ".csv", "compact": ".npz"}
OBJECT = np.dtype(
    [("id", "i4"), ("centre", "f8", 3), ("size", "f8", 3), ("rotation", "f8", (3, 3)), ("velocity", "f8", 3)]
)

_PER_POINT = ("flow", "residual_flow", "moving", "ground", "object_id", "confidence", "velocity", "deskewed")
_PER_PAIR = ("ego_motion", "fit", "poor_fit", "dt", "up")
_OTHER_SOURCE = "it holds the flow of another source. Give the scan that it was made from."


def flow_suffix(kind: str) -> str:
    """The ending of a file in the format `kind`."""
    if kind not in FLOW_FORMATS:
        raise unknown_name("format", kind, FLOW_FORMATS)
    return FLOW_FORMATS[kind]


def flow_format(path: Path, kind: str | None = None) -> str:
    """The format in which flow may be written to `path`: `kind` if given, else that of its ending."""
    suffix = path.suffix.lower()
    if suffix not in FLOW_FORMATS.values() or path.is_dir():
        raise SpflowError(f"Cannot write flow to {path}. Name a file that ends with .npz, .ply or .csv.")
    if kind is not None and flow_suffix(kind) != suffix:
        raise SpflowError(f"{path} does not end with {flow_suffix(kind)}, as the format '{kind}' does.")
    check_replaceable(path)
    return kind or suffix[1:]


def flow_fields(estimate: Any) -> dict[str, np.ndarray]:
    """A `FlowEstimate` as the arrays of a flow file. Fields that it lacks are left out."""
    values = {name: getattr(estimate, name) for name in (*_PER_POINT, *_PER_PAIR)}
    objects = [tuple(getattr(found, name) for name in OBJECT.names or ()) for found in estimate.objects]
    fields = {name: np.asarray(value) for name, value in values.items() if value is not None}
    return fields | {"objects": np.array(objects, OBJECT)}


def write_flow(
    path: str | Path, source: Cloud, estimate: Any, kind: str | None = None, scale: float = 1.0
) -> None:
    """Store a result. The file is whole or untouched, and never replaces one of the user's.

    Args:
        path: A .npz, .ply or .csv file.
        source: The cloud whose rows the result describes.
        estimate: A `FlowEstimate`.
        kind: One of `FLOW_FORMATS`; by default that of the ending.
        scale: Metres per unit, which the compact form needs to keep a millimetre.
    """
    path = Path(path)
    kind, fields = flow_format(path, kind), flow_fields(estimate)
    with replacing(path) as draft, draft.open("wb") as file:
        if kind == "npz":
            np.savez(file, allow_pickle=False, points=source.points, format_version=FORMAT_VERSION, **fields)
        elif kind == "compact":
            packed = {"format_version": np.array(COMPACT_VERSION), **compact.pack(fields, source, scale)}
            with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=2) as archive:  # NumPy's level is slow.
                for name, values in packed.items():
                    with archive.open(f"{name}.npy", "w") as member:
                        np.save(member, values, allow_pickle=False)
        else:
            notes = {"format_version": FORMAT_VERSION} | {n: fields[n] for n in _PER_PAIR if n in fields}
            comments = [f"{name} {' '.join(map(str, np.ravel(value)))}" for name, value in notes.items()]
            write_table(file, kind, _columns(source, fields), comments)


def read_flow(path: str | Path, source: Any = None) -> dict[str, np.ndarray]:
    """The arrays of a flow file in any format, by the names of `FlowEstimate`'s fields, and `points`.

    Args:
        path: A file from `spflow estimate`, any .npz with an array `flow` of shape (n, 3), or a bare .npy.
        source: The scan that the flow starts from, as a file, a `Cloud` or an array. The compact form
            needs it. Flow that belongs to another scan is refused.
    """
    path = Path(path)
    cloud = None if source is None else as_cloud(source, "The source")
    with parsing(path, "a file of flow"):
        fields = _read_table(path) if path.suffix.lower() in (".ply", ".csv") else _read_arrays(path)
        if fields.get("format_version", 0) > COMPACT_VERSION:
            raise SpflowError("it comes from a newer spflow-jax. Upgrade to read it.")
        if compact.is_packed(fields):
            if cloud is None:
                raise SpflowError("it is in the compact form, which holds no points. Give its scan too.")
            if not compact.belongs(fields, cloud):
                raise SpflowError(_OTHER_SOURCE)
            return compact.unpack(fields, cloud)
        if "flow" not in fields:
            raise SpflowError(f"it has no array named 'flow', only: {', '.join(fields)}.")
        if fields["flow"].dtype.kind not in "fiu" or fields["flow"].shape[1:] != (3,):
            raise SpflowError(f"its flow has the shape {fields['flow'].shape}, not three numbers a point.")
        if cloud and "points" in fields and not _same(fields["points"], cloud.points):
            raise SpflowError(_OTHER_SOURCE)
    return fields


def _same(stored: np.ndarray, points: np.ndarray) -> bool:
    """To within float32, since a table's text does not say how wide its numbers were."""
    return stored.shape == points.shape and np.allclose(stored, points, rtol=2e-7, atol=0, equal_nan=True)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Each header is checked first, since a small file may promise a huge array."""
    with path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            return {"flow": read_array(file, path.stat().st_size, ReadOptions())}
        with ZipFile(file) as archive:
            return {
                Path(member.filename).stem: read_array(archive.open(member), member.file_size, ReadOptions())
                for member in archive.infolist()
            }


def _columns(source: Cloud, fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    columns = dict(zip("xyz", source.points.T, strict=True))
    if source.colors is not None:
        levels = (255 * source.colors).round().astype(np.uint8)
        columns |= zip(("red", "green", "blue"), levels.T, strict=True)
    for name in filter(fields.__contains__, _PER_POINT):
        real = source.points.dtype if name == "deskewed" else np.float32
        values = fields[name].astype({"b": np.uint8, "i": np.int32}.get(fields[name].dtype.kind, real))
        columns |= (
            {name: values} if values.ndim == 1 else {f"{name}_{a}": values[:, i] for i, a in enumerate("xyz")}
        )
    return columns


def _read_table(path: Path) -> dict[str, np.ndarray]:
    if not is_ours(path):
        raise SpflowError("it is not a flow file from spflow. Give other flow as .npz or .npy.")
    columns, comments = read_table(path)
    fields = {"points": np.column_stack([columns[axis] for axis in "xyz"])}
    for name in _PER_POINT:
        if f"{name}_x" in columns:
            fields[name] = np.column_stack([columns[f"{name}_{axis}"] for axis in "xyz"])
        elif name in columns:
            fields[name] = columns[name].astype(bool) if name in ("moving", "ground") else columns[name]
    for name, *words in (comment.split() for comment in comments if re.match(r"[a-z_]+ ", comment)):
        shape = (4, 4) if name == "ego_motion" else (3,) if name == "up" else ()
        fields[name] = np.array(words == ["True"] if name == "poor_fit" else words, float).reshape(shape)
    if "poor_fit" in fields:
        fields["poor_fit"] = fields["poor_fit"].astype(bool)
    return fields
