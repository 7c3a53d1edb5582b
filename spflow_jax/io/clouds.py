"""Reading point cloud files, checking clouds that are given as arrays, and finding clouds in a folder."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from spflow_jax.errors import SpflowError
from spflow_jax.io import floats, formats
from spflow_jax.io.columns import cloud_from_columns
from spflow_jax.io.coordinates import check_coordinates
from spflow_jax.io.failures import parsing
from spflow_jax.io.las import read_las
from spflow_jax.io.names import read_names
from spflow_jax.io.options import MOST_POINTS, Columns, ReadOptions, column_names
from spflow_jax.io.ownership import is_ours
from spflow_jax.io.pcd import read_pcd
from spflow_jax.io.ply import read_ply
from spflow_jax.io.tables import array_columns, check_rows, table_columns
from spflow_jax.io.text import read_text
from spflow_jax.types import Cloud

# Where files differ only in their ending, the earlier format is the scan.
READERS: dict[str, Callable[[Path, ReadOptions], Columns]] = {
    ".pcd.bin": floats.read_nuscenes,
    ".bin": floats.read_kitti,
    ".pcd": read_pcd,
    ".ply": read_ply,
    ".las": read_las,
    ".laz": read_las,
    ".feather": formats.read_feather,
    ".xyz": read_text,
    ".pts": read_text,
    ".asc": read_text,
    ".npy": formats.read_npy,
    ".npz": formats.read_npz,
    ".csv": read_text,
    ".tsv": read_text,
    ".txt": read_text,
}
_GENERAL_PURPOSE = (".npy", ".npz", ".csv", ".tsv", ".txt")
_SIDE_FILE = re.compile(
    r"(times|timestamps?|poses?|calib[a-z]*|readme|licen[cs]e|notes)(?![a-z])", re.IGNORECASE
)


def read_cloud(
    path: str | Path,
    most_points: int | None = MOST_POINTS,
    *,
    columns: str | Sequence[str] | None = None,
    stamp: float | None = None,
    scale: float = 1.0,
) -> Cloud:
    """Every row of a file in file order, with normals, colours and point times if it has them.

    Points are (n, 3) in the file's own frame, converted to metres if it states a unit. They are float32
    if the file stores no more than that, and float64 otherwise. Rows without a return stay in place.

    Args:
        path: A file with one of the endings in `READERS`.
        most_points: A larger file is refused before it is loaded. None is no limit.
        columns: The name of each column of a text table, array or .bin file, such as "time,x,y,z".
        stamp: The scan's time in seconds. Absolute point times count from it, or else from the earliest.
        scale: What the caller will multiply the points by. A file that states its own unit refuses any but 1.

    Raises:
        SpflowError: If the file is damaged, too large, or does not settle what its coordinates are.
    """
    path = Path(path)
    suffix = _suffix(path)
    if not path.is_file():
        raise SpflowError(f"{path} {'is a folder, not a cloud file' if path.is_dir() else 'does not exist'}.")
    if not suffix:
        raise SpflowError(f"{path} is in no known format. Cloud files end with {', '.join(READERS)}.")
    if path.stat().st_size == 0:
        raise SpflowError(f"{path} is empty.")
    options = ReadOptions(column_names(columns), most_points, scale)
    with parsing(path, f"a {suffix} cloud"):
        cloud = cloud_from_columns(READERS[suffix](path, options), stamp, scale)
        options.check_size(len(cloud.points))
    return cloud


def as_cloud(
    given: Cloud | ArrayLike | str | os.PathLike[str],
    name: str = "The cloud",
    *,
    columns: str | Sequence[str] | None = None,
    scale: float = 1.0,
) -> Cloud:
    """A file, `Cloud` or array as a checked cloud of NumPy arrays, with every row kept.

    Args:
        given: An array has one row for each point, which starts with x, y and z, or has named fields.
        name: What messages call it.
        columns, scale: As for `read_cloud`.
    """
    if isinstance(given, str | os.PathLike):
        return read_cloud(Path(given), columns=columns, scale=scale)
    cloud = given if isinstance(given, Cloud) else Cloud(given)
    try:
        rows, *fields = (field if field is None else np.asarray(field) for field in cloud)
        if rows is None or (rows.dtype.kind not in "fiu" and not rows.dtype.names):
            rows = np.asarray(rows, np.float64)  # Such as bfloat16, or the objects of a data frame.
    except (TypeError, ValueError) as error:
        raise SpflowError(f"{name} is not a file, a cloud or an array of numbers: {error}") from error
    names = None if isinstance(given, Cloud) else column_names(columns)
    try:
        ReadOptions().check_size(len(np.atleast_1d(rows)))
        if rows.dtype.names or names:
            return cloud_from_columns(
                (array_columns if rows.dtype.names else table_columns)(rows, names), scale=scale
            )
        check_rows(rows)
        points = rows[:, :3].astype(np.promote_types(rows.dtype, np.float32), copy=False)
        check_coordinates(points)
        shapes = (points.shape, points.shape, points.shape[:1])
        if any(
            field is not None and field.shape != shape for field, shape in zip(fields, shapes, strict=True)
        ):
            raise SpflowError("it needs one row of three normals or colours, and one time, for each point.")
    except SpflowError as error:
        raise SpflowError(f"{name} cannot be used: {error}") from None
    return Cloud(points, *fields)


def scan_name(path: Path) -> str:
    """A cloud file's name without its ending."""
    return path.name[: len(path.name) - len(_suffix(path))]


def find_clouds(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """The scans directly in `folder` by name, and the names of the other files with a cloud's ending.

    Side files are no scans: poses.txt among numbered scans, 7.txt beside 7.bin, and this program's outputs.
    """
    with os.scandir(folder) as entries:
        paths = [Path(entry) for entry in entries if not entry.name.startswith(".") and not entry.is_dir()]
    order = {suffix: place for place, suffix in enumerate(READERS)}
    suffixes = {path: suffix for path in paths if (suffix := _suffix(path))}
    general = {path for path, suffix in suffixes.items() if suffix in _GENERAL_PURPOSE}
    files = [
        path
        for path in suffixes
        if not (path in general and _SIDE_FILE.match(path.name)) and not is_ours(path)
    ]
    # Among numbered scans, a cloud without a number, such as a map, has no place in time.
    numbered = [path for path in files if re.search(r"\d", scan_name(path))]
    sure = (
        numbered if len(numbered) > 1 else [path for path in files if path not in general or path in numbered]
    )
    ranked = sorted(
        sure if len(sure) > 1 else files, key=lambda path: (order[suffixes[path]], path.name), reverse=True
    )
    scans = {scan_name(path): path for path in ranked}
    return scans, sorted(path.name for path in set(files) - set(scans.values()))


def list_clouds(folder: str | Path) -> list[Path]:
    """The scans directly in `folder`, in the order of the times or numbers in their names."""
    scans, _ = find_clouds(Path(folder))
    return [scans[name] for name in read_names(list(scans)).names]


def _suffix(path: Path) -> str:
    name = path.name.lower()
    return next((suffix for suffix in READERS if name.endswith(suffix)), "")
