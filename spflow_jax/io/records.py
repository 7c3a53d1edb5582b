"""Fixed-size records, in binary or as lines of text, as PCD and PLY files hold them."""

import os
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.options import check_count

_LONGEST_HEADER = 1 << 20  # Bytes.


def read_header(file: BinaryIO, last: str) -> list[list[str]]:
    """The words of each line that has any, up to the line that starts with `last`."""
    lines: list[list[str]] = []
    while not lines or lines[-1][0].lower() != last.lower():
        line = file.readline(_LONGEST_HEADER)
        if not line or file.tell() > _LONGEST_HEADER:
            raise SpflowError(f"its header has no {last} line. Is it cut short?")
        if words := line.decode("utf-8-sig", "replace").split():
            lines.append(words)
    return lines


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def read_records(file: BinaryIO, record: np.dtype, count: int) -> np.ndarray:
    """The next `count` records. Memory is taken only for what the file really holds."""
    check_count(min(bytes_left(file) // record.itemsize, count), count)
    return np.frombuffer(file.read(count * record.itemsize), record)


def parse_records(lines: Iterable[bytes], width: int, count: int) -> Float[np.ndarray, "count width"]:
    """Lines of numbers, which must be as many and as wide as the header says."""
    rows = [line for line in lines if not line.isspace()]
    check_count(len(rows), count)
    table = np.loadtxt(rows, ndmin=2) if rows else np.empty((0, width))
    if table.shape[1] != width:
        raise SpflowError(f"its header names {width} values for each point, but it holds {table.shape[1]}.")
    return table


def as_declared(values: Float[np.ndarray, "n"], declared: np.dtype) -> np.ndarray:
    """Text in its declared type, unless that would lose digits, as float32 does of a map coordinate."""
    if declared.kind != "f":
        return values.astype(np.int64) if (values % 1 == 0).all() else values
    sizes = np.abs(values)
    return values if ((sizes > 1e4) & (sizes < 1e30)).any() else values.astype(declared)
