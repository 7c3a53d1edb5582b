"""Named columns, one row a point, in the .ply and .csv files that this program writes."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from spflow_jax.io.options import ReadOptions

_WIDEST_ROW = {".ply": 100, ".csv": 400}  # Bytes.
_PLY_TYPES = {"double": "<f8", "float": "<f4", "int": "<i4", "uchar": "|u1"}


def write_table(
    file: IO[bytes], kind: str, columns: Mapping[str, np.ndarray], comments: Iterable[str]
) -> None:
    """Write a binary "ply", or a "csv", which has no room for the comments."""
    if kind == "csv":
        import pyarrow
        from pyarrow import csv

        file.write(f"{','.join(columns)}\n".encode())
        csv.write_csv(pyarrow.table(columns), file, csv.WriteOptions(include_header=False))
        return
    # Written here because trimesh rounds coordinates to float32, which ruins map coordinates.
    record = {name: values.dtype.newbyteorder("<").str for name, values in columns.items()}
    types = {code: name for name, code in _PLY_TYPES.items()}
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment {comment}" for comment in comments),
        f"element vertex {len(columns['x'])}",
        *(f"property {types[code]} {name}" for name, code in record.items()),
        "end_header\n",
    ]
    file.write("\n".join(lines).encode())
    np.rec.fromarrays(list(columns.values()), np.dtype(list(record.items()))).tofile(file)


def read_table(path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns and comments of a file from `write_table`. Raises ValueError if it is cut short."""
    ReadOptions().check_size(path.stat().st_size // _WIDEST_ROW[path.suffix.lower()])
    if path.suffix.lower() == ".csv":
        from pyarrow import csv

        table = csv.read_csv(path)
        return {name: table[name].to_numpy() for name in table.column_names}, []
    head, _, body = path.read_bytes().partition(b"end_header\n")
    header = head.decode()
    record = [(name, _PLY_TYPES[kind]) for kind, name in re.findall(r"(?m)^property (\w+) (\w+)", header)]
    [count] = re.findall(r"(?m)^element vertex (\d+)", header)
    rows = np.frombuffer(body, record, int(count))
    return {name: rows[name] for name, _ in record}, re.findall(r"(?m)^comment (.*)", header)
