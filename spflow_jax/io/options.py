"""What every cloud reader is told, and what it gives back."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from spflow_jax.errors import SpflowError

MOST_POINTS = 5_000_000

# One value for each point, under the file's own names, which may end with a unit: "X (mm)".
Columns = Mapping[str, Shaped[np.ndarray, "n"]]


class ReadOptions(NamedTuple):
    """`names` are the user's names for a table's columns. `most_points` is None for no limit."""

    names: tuple[str, ...] | None = None
    most_points: int | None = MOST_POINTS
    scale: float = 1.0  # What the caller will multiply the points by.

    def check_size(self, count: int) -> None:
        if self.most_points is not None and count > self.most_points:
            raise SpflowError(
                f"it has too many points: the limit is {self.most_points:,}. Thin it or cut it into tiles."
            )


def column_names(columns: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """The names in a list, or in a string such as "x,y,z,intensity"."""
    if isinstance(columns, str):
        columns = columns.split(",") if "," in columns else re.split(r"\s+(?![(\[\s])", columns.strip())
    return None if columns is None else tuple(name.strip() for name in columns)


def check_count(found: int, promised: int) -> None:
    if found != promised:
        raise SpflowError(f"its header promises {promised} points, but it holds {found}. Is it cut short?")
