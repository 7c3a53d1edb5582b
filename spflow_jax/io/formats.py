"""Clouds in NumPy's and Arrow's array files. Nothing is ever unpickled."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.io.arrays import read_array
from spflow_jax.io.columns import names_points, wanted_places
from spflow_jax.io.options import Columns, ReadOptions
from spflow_jax.io.point_times import TIME_NAMES
from spflow_jax.io.tables import array_columns

_POINT_ARRAYS = ("points", "xyz", "pos", "pc", "cloud", "vertices")
_TRIPLES = {"normals": ("nx", "ny", "nz"), **dict.fromkeys(("colors", "colours", "rgb"), ("r", "g", "b"))}


def read_npy(path: Path, options: ReadOptions) -> Columns:
    """The array's columns: by its fields' names, by `options.names`, or else x, y and z first."""
    with path.open("rb") as file:
        return array_columns(read_array(file, path.stat().st_size, options), options.names)


def read_npz(path: Path, options: ReadOptions) -> Columns:
    """The columns of the array that holds the points, with any normals, colours and times beside it."""
    with ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

        def read(name: str) -> np.ndarray:
            with archive.open(members[name]) as file:
                return read_array(file, members[name].file_size, options)

        if names_points(members):
            return {name: read(name).ravel() for name in wanted_places(members)}
        keys = {name.lower(): name for name in members}
        found = [name for name in _POINT_ARRAYS if name in keys] or list(keys) * (len(keys) == 1)
        if not found:
            raise SpflowError(f"it holds {', '.join(members) or 'nothing'}. Name the cloud's array 'points'.")
        columns = dict(array_columns(read(keys.pop(found[0])), options.names))
        count = len(next(iter(columns.values())))
        for key, name in keys.items():
            if key in _TRIPLES:
                columns |= zip(_TRIPLES[key], read(name).reshape(count, 3).T, strict=True)
            elif key in TIME_NAMES and (values := read(name)).size == count:
                columns[key] = values.ravel()
        return columns


def read_feather(path: Path, options: ReadOptions) -> Columns:
    """Those of an Arrow table's columns that a cloud is made from."""
    import pyarrow

    with pyarrow.OSFile(str(path)) as file:
        reader = pyarrow.ipc.open_file(file)
        names = list(wanted_places(reader.schema.names))
        options.check_size(reader.count_rows())
        table = reader.read_all()
    return {name: table[name].to_numpy() for name in names}
