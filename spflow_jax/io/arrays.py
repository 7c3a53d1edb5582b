"""Arrays in the raw files of public data sets, with one message for any file that is not as it should be."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError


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


def read_tables(path: Path, *keys: str, columns: int = 3) -> list[Float[np.ndarray, "_ columns"]]:
    """The named arrays of an .npz file, or the only array of an .npz or .npy file."""
    with reading(path), path.open("rb") as file:
        stored = np.load(file)
        if isinstance(stored, np.ndarray):
            stored = {"array": stored}
        if not keys and len(stored) != 1:
            raise ValueError(f"it holds {len(stored)} arrays, not one")
        if absent := [key for key in keys if key not in stored]:
            raise KeyError(absent[0])
        tables = [stored[key] for key in keys or stored]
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
