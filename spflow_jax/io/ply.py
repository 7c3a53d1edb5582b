"""The vertices of a PLY file. What follows them, such as faces or PCL's camera, is never parsed."""

from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.io.columns import wanted_places
from spflow_jax.io.options import Columns, ReadOptions
from spflow_jax.io.records import as_declared, bytes_left, parse_records, read_header, read_records
from spflow_jax.io.units import STATED_UNIT

_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_C_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8"},
}
_TYPES = _C_TYPES | {np.dtype(code).name: code for code in (*_C_TYPES.values(), "i8", "u8", "f2")}
_UNEVEN = "its vertices hold lists of different lengths. Export it without them."


class _Property(NamedTuple):
    """`length` is the type of a list's length, and None for a single value."""

    name: str
    kind: np.dtype
    length: np.dtype | None

    @property
    def is_list(self) -> bool:
        return self.length is not None


def read_ply(path: Path, options: ReadOptions) -> Columns:
    """The vertex properties that a cloud is made from, as stored."""
    with path.open("rb") as file:
        encoding, elements = _read_elements(file)
        if "vertex" not in elements:
            raise SpflowError("its header has no vertex element.")
        count, properties = elements["vertex"]
        options.check_size(count)
        places = wanted_places("_" if field.is_list else field.name for field in properties)
        earlier = list(elements.values())[: list(elements).index("vertex")]
        if count == 0:
            return {name: np.empty(0, np.float32) for name in places}
        if encoding == "ascii":
            values = _read_text(file, sum(rows for rows, _ in earlier), count, properties)
            return {name: as_declared(values[at], properties[at].kind) for name, at in places.items()}
        for rows, fields in earlier:
            _skip(file, rows, fields)
        records = read_records(file, _next_record(file, properties), count)
        if any(np.ptp(records[f"n{at}"]) for at, field in enumerate(properties) if field.is_list):
            raise SpflowError(_UNEVEN)
        return {name: records[str(at)] for name, at in places.items()}


def _read_elements(file: BinaryIO) -> tuple[str, dict[str, tuple[int, list[_Property]]]]:
    encoding, elements = "", dict[str, tuple[int, list[_Property]]]()
    header = list(read_header(file, "end_header"))
    comments = (" ".join(line) for line in header if line[:1] in (["comment"], ["obj_info"]))
    unit = next((f" ({stated[1]})" for stated in map(STATED_UNIT.search, comments) if stated), "")
    for line in header:
        match line:
            case ["format", name, *_] if name in _ORDERS:
                encoding = name
            case ["element", name, count] if encoding and count.isdecimal() and name not in elements:
                elements[name] = int(count), (properties := [])
            case ["property", "list", length, kind, name] if elements and {length, kind} <= set(_TYPES):
                kinds = [np.dtype(_ORDERS[encoding] + _TYPES[word]) for word in (kind, length)]
                properties.append(_Property(name, *kinds))
            case ["property", kind, *words] if elements and kind in _TYPES:
                name = " ".join(words) + unit * (words in (["x"], ["y"], ["z"]))
                properties.append(_Property(name, np.dtype(_ORDERS[encoding] + _TYPES[kind]), None))
            case ["format" | "element" | "property", *_]:
                raise SpflowError(f"its header's line '{' '.join(line)[:80]}' is not valid PLY.")
    return encoding, elements


def _read_text(file: BinaryIO, skipped: int, count: int, properties: list[_Property]) -> list[np.ndarray]:
    """The column of each property: for a list, that of its length."""
    lines = islice((line for line in file if line.strip()), skipped, skipped + count)
    first = list(islice(lines, 1))
    starts = [0]
    for field in properties:
        starts.append(starts[-1] + 1 + (int(first[0].split()[starts[-1]]) if field.is_list else 0))
    table = parse_records(chain(first, lines), starts[-1], count)
    columns = [table[:, start] for start in starts[:-1]]
    if any(np.ptp(column) for column, field in zip(columns, properties, strict=True) if field.is_list):
        raise SpflowError(_UNEVEN)
    return columns


def _next_record(file: BinaryIO, properties: list[_Property]) -> np.dtype:
    """The layout of the row that comes next, whose lists each start with their length."""
    start, fields = file.tell(), list[tuple]()
    for at, field in enumerate(properties):
        shape: tuple[int, ...] = ()
        if field.length is not None:
            shape = (int(np.frombuffer(file.read(field.length.itemsize), field.length)[0]),)
            fields.append((f"n{at}", field.length))
        fields.append((str(at), field.kind, shape))
        file.seek(np.dtype((field.kind, shape)).itemsize, 1)
    file.seek(start)
    return np.dtype(fields)


def _skip(file: BinaryIO, rows: int, properties: list[_Property]) -> None:
    is_even = not any(field.is_list for field in properties)
    for run in [rows] if is_even else (1 for _ in range(rows)):
        size = run * _next_record(file, properties).itemsize
        if size > bytes_left(file):
            raise SpflowError("it ends before its vertices. Is it cut short?")
        file.seek(size, 1)
