"""Naming the columns of an array or table that has no header."""

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.columns import wanted_places
from spflow_jax.io.coordinates import sample_rows
from spflow_jax.io.options import Columns

NAME_REMEDY = "Name its columns, as in --columns time,x,y,z or --columns x,y,z,intensity."
# Where triples start in rows of each width; rows of 7 and 10 hold an intensity after x y z.
_TRIPLES = {6: (3,), 7: (4,), 9: (3, 6), 10: (4, 7)}
_WIDEST = 32
_WIDEST_OF_FEW = max(_TRIPLES)  # Of a table with fewer rows than columns.


def array_columns(array: np.ndarray, names: tuple[str, ...] | None) -> Columns:
    """The columns of a stored array: named records, rows, a (3 or 4, n) table or an organised grid."""
    if array.dtype.names:
        return {name: array[name].ravel() for name in array.dtype.names}
    planes = (3, 4) if names is None else (len(names),)
    if array.ndim == 2 and len(array) in planes and array.shape[1] > max(16, len(array)):
        array = array.T
    if array.ndim == 3:
        # The first axis may count channels, or clouds, as well as beams.
        if names is None and 1 < len(array) < max(4, array.shape[2]):
            raise SpflowError(
                f"its shape {array.shape} may hold channels or several clouds along the first axis. "
                "Save one row of x y z for each point."
            )
        array = array.reshape(-1, array.shape[2])
    return table_columns(array, names)


def table_columns(rows: np.ndarray, names: tuple[str, ...] | None) -> Columns:
    """The columns of one row for each point, under `names`, or else starting with x, y and z."""
    if names is not None and rows.ndim == 2:
        check_width(rows.shape[1], names)
        return {name: rows[:, place] for name, place in wanted_places(names).items()}
    check_rows(rows)
    columns = dict(zip("xyz", rows.T, strict=False))
    starts = _TRIPLES.get(rows.shape[1], ())
    if rows.shape[1] == 7 and (rows[:, 6] == rows[:1, 6]).all():  # An alpha after the colour.
        starts = (3,)
    for triple in (rows[:, start : start + 3] for start in starts):
        known = triple[np.isfinite(triple).all(axis=1)].astype(np.float32)
        if not len(known):
            continue
        if (np.abs(np.linalg.norm(known, axis=1) - 1) < 0.01).mean() > 0.9:
            columns |= zip(("nx", "ny", "nz"), triple.T, strict=True)
        elif known.min() >= 0 and (known.max() <= 1 or (known.max() <= 255 and (known % 1 == 0).all())):
            columns |= zip("rgb", triple.T, strict=True)
    return columns


def check_width(width: int, names: tuple[str, ...]) -> None:
    if width != len(names):
        raise SpflowError(f"it has {width} columns, but {len(names)} are named: {', '.join(names)}.")


def check_rows(rows: np.ndarray) -> None:
    """Raises `SpflowError` unless each row is one point that starts with x, y and z."""
    if rows.dtype.kind not in "fiu":
        raise SpflowError(f"it holds {rows.dtype} values, not an array of numbers.")
    if rows.ndim != 2 or not 3 <= rows.shape[1] <= (_WIDEST if len(rows) > rows.shape[1] else _WIDEST_OF_FEW):
        hint = ": transpose it" if rows.ndim == 2 and 3 <= len(rows) < rows.shape[1] else ""
        raise SpflowError(f"it has the shape {rows.shape}. Give one row of x, y and z for each point{hint}.")
    if rows.shape[1] > 3 and (kind := _leading_column(rows)):
        raise SpflowError(f"its first column {kind}, so it may not be x. {NAME_REMEDY}")


def _leading_column(rows: np.ndarray) -> str | None:
    """What shows that the first of four columns is a time or an index, with x, y and z after it."""
    if len(rows) > 3 and (np.diff(rows[:100, 0]) == 1).all() and rows[-1, 0] == rows[0, 0] + len(rows) - 1:
        return "counts the rows"
    sample = sample_rows(rows[:, :4], points=slice(1, 4))
    first, rest = sample[:, 0], sample[:, 1:]
    first, rest = first[np.abs(first) < 1e30], rest[np.abs(first) < 1e30]
    if not len(first):
        return None
    if np.abs(first).min() > max(1e7, 1000 * np.abs(rest).max()):
        return "is as large as a time stamp"
    if len(first) < 8:
        return None
    span, width = np.ptp(first), np.ptp(rest[:, :2], axis=0).max()
    is_index = span > 0 and _is_whole(first) and not (_is_whole(rest[:, 0]) or _is_whole(rest[:, 1]))
    if is_index and len(np.unique(first)) == len(first):
        return "numbers the rows"
    # An honest cloud may show any one sign: it is sorted by x, is a wall, or has an unusual fourth column.
    signs = {
        "never decreases": span > 0 and (np.diff(first) >= 0).all(),
        "is on another scale than the next two": not width / 50 <= span <= 50 * width,
        "holds whole numbers": is_index,
        "is followed by three like coordinates": np.abs(rest[:, 2]).max() > 1 and not _is_whole(rest[:, 2]),
    }
    shown = [sign for sign, holds in signs.items() if holds]
    return " and ".join(shown[:2]) if len(shown) > 1 else None


def _is_whole(values: Float[np.ndarray, "n"]) -> bool:
    return bool((values % 1 == 0).all())
