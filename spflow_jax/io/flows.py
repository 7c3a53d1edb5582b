"""Estimated flow as .npz, .ply or .csv: one row for each source row, in the source's order."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.io.atomic import replacing
from spflow_jax.io.ownership import is_ours as is_ours
from spflow_jax.types import Cloud

FORMAT_VERSION = 1
FLOW_FORMATS = ("npz", "ply", "csv")

_ABOUT_THE_PAIR = ("ego_motion", "fit", "poor_fit")
_PLY_TYPES = {"f8": "double", "f4": "float", "i4": "int", "u1": "uchar"}


def flow_format(path: Path) -> str:
    kind = path.suffix.lower().lstrip(".")
    if kind not in FLOW_FORMATS or path.is_dir():
        raise SpflowError(f"Cannot write flow to {path}. Name a file that ends with .npz, .ply or .csv.")
    return kind


def write_flow(path: str | Path, source: Cloud, estimate: Any) -> None:
    """Store the result of `estimate` with its source points. The file is whole or untouched."""
    path = Path(path)
    kind = flow_format(path)
    names = ("flow", "residual_flow", "moving", "ground", "object_id", "confidence", *_ABOUT_THE_PAIR)
    fields = {name: getattr(estimate, name) for name in names}
    with replacing(path) as draft, draft.open("wb") as file:
        if kind == "npz":
            np.savez(file, points=source.points, format_version=FORMAT_VERSION, **fields)
        elif kind == "ply":
            columns = _columns(source, fields)
            file.write(_ply_header(columns, fields).encode())
            record = [(name, values.dtype.newbyteorder("<")) for name, values in columns.items()]
            np.rec.fromarrays(list(columns.values()), np.dtype(record)).tofile(file)
        else:
            import pyarrow
            from pyarrow import csv

            columns = _columns(source, fields)
            file.write(f"{','.join(columns)}\n".encode())
            csv.write_csv(pyarrow.table(columns), file, csv.WriteOptions(include_header=False))


def read_flow(path: str | Path) -> dict[str, np.ndarray]:
    """The arrays of an .npz that holds `flow`, or the flow in a bare .npy."""
    try:
        with Path(path).open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            fields = {"flow": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (ValueError, EOFError, BadZipFile) as error:
        raise SpflowError(f"{path} is not a whole .npz or .npy file of flow.") from error
    if "flow" not in fields:
        raise SpflowError(f"{path} has no array named 'flow', only: {', '.join(fields)}.")
    if fields.get("format_version", 0) > FORMAT_VERSION:
        raise SpflowError(f"{path} comes from a newer spflow-jax. Upgrade to read it.")
    return fields


def _columns(source: Cloud, fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
    columns = dict(zip("xyz", source.points.T, strict=True))
    if source.colors is not None:
        levels = (255 * source.colors).round().astype(np.uint8)
        columns |= zip(("red", "green", "blue"), levels.T, strict=True)
    for name, values in fields.items():
        if name in _ABOUT_THE_PAIR:
            continue
        values = values.astype({"b": np.uint8, "i": np.int32, "f": np.float32}[values.dtype.kind])
        columns |= (
            {name: values} if values.ndim == 1 else {f"{name}_{a}": values[:, i] for i, a in enumerate("xyz")}
        )
    return columns


def _ply_header(columns: Mapping[str, np.ndarray], fields: Mapping[str, Any]) -> str:
    """Written here because trimesh rounds coordinates to float32, which ruins map coordinates."""
    notes = {"format_version": FORMAT_VERSION} | {name: fields[name] for name in _ABOUT_THE_PAIR}
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment {name} {' '.join(map(str, np.ravel(value)))}" for name, value in notes.items()),
        f"element vertex {len(columns['x'])}",
        *(f"property {_PLY_TYPES[values.dtype.str[1:]]} {name}" for name, values in columns.items()),
        "end_header\n",
    ]
    return "\n".join(lines)
