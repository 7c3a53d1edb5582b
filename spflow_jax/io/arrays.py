"""Arrays in .npy and .npz files, and one message for any damaged raw file of a data set."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from math import prod
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.options import ReadOptions

_WIDEST_ROW = 256  # Bytes.


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names `path` in any failure of the block. Each parsing library has exceptions of its own."""
    try:
        yield
    except (SpflowError, MemoryError):
        raise
    except Exception as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise SpflowError(
            f"Cannot read {path}: {cause}. It is truncated or of another kind; replace or remove it."
        ) from error


def read_array(file: IO[bytes], size: int, options: ReadOptions) -> np.ndarray:
    """An .npy array of `size` bytes, once its header has passed the limit."""
    npy, head = np.lib.format, BytesIO(file.read(1 << 14))
    read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    shape, _, kind = read_header(head)
    if kind.hasobject:
        raise SpflowError("it holds pickled objects, which are never loaded. Save an array of numbers.")
    stored = prod(shape) * kind.itemsize
    rows = prod(shape) if kind.names or len(shape) < 2 else max(prod(shape[:-1]), shape[-1])
    options.check_size(max(rows, stored // _WIDEST_ROW))
    if stored > size - head.tell():
        raise SpflowError(f"its header promises the shape {shape}, but it is truncated.")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def read_arrays(path: Path, *keys: str) -> list[np.ndarray]:
    """The named arrays of an .npz file, or the only array of an .npz or .npy file, within the size limit."""
    with reading(path), path.open("rb") as file:
        is_bare = file.read(2) != b"PK"
        file.seek(0)
        try:
            if is_bare and not keys:
                return [read_array(file, path.stat().st_size, ReadOptions())]
            with ZipFile(file) as archive:
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                if not keys and len(members) != 1:
                    raise ValueError(f"it holds {len(members)} arrays, not one")
                chosen = [members[key] for key in keys or members]
                return [
                    read_array(archive.open(member), member.file_size, ReadOptions()) for member in chosen
                ]
        except SpflowError as error:
            raise SpflowError(f"Cannot read {path}: {error}") from None


def read_tables(path: Path, *keys: str, columns: int = 3) -> list[Float[np.ndarray, "_ columns"]]:
    """As `read_arrays`, for arrays of numbers in `columns` columns."""
    tables = read_arrays(path, *keys)
    with reading(path):
        for table in tables:
            if table.ndim != 2 or table.shape[1] != columns or table.dtype.kind not in "fiu":
                raise ValueError(f"it holds {table.dtype} of shape {table.shape}, not n × {columns} numbers")
    return tables


def read_flow_archive(path: Path, source: str, target: str, flow: str) -> list[Float[np.ndarray, "_ 3"]]:
    """Two clouds and the source's flow from one .npz file, by their keys."""
    tables = read_tables(path, source, target, flow)
    if len(tables[0]) != len(tables[2]):
        raise SpflowError(f"{path} has {len(tables[0])} rows of '{source}' but {len(tables[2])} of '{flow}'.")
    return tables


def read_corresponding(first: Path, second: Path) -> list[Float[np.ndarray, "n 3"]]:
    """Two .npy files of the same points, before and after they move."""
    tables = read_tables(first) + read_tables(second)
    if len(tables[0]) != len(tables[1]):
        raise SpflowError(
            f"{first} has {len(tables[0])} rows and {second.name} has {len(tables[1])}. They must correspond."
        )
    return tables
