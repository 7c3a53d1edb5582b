"""Writing a static map as a cloud file that other tools open."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.atomic import replacing
from spflow_jax.io.flow_tables import write_table
from spflow_jax.io.ownership import MARK, check_replaceable

_SUFFIXES = (".ply", ".pcd", ".las", ".laz")
_PRECISION = 0.001  # In the points' units.


def check_map_path(path: Path) -> None:
    """Raise SpflowError unless a map may be written to `path`."""
    if path.suffix.lower() not in _SUFFIXES:
        raise SpflowError(f"Cannot write a map to {path}. End the name with {', '.join(_SUFFIXES)}.")
    check_replaceable(path)


def write_map(path: Path, points: Float[np.ndarray, "n 3"]) -> None:
    """Store points as float32, which every viewer reads, unless that would lose their millimetres."""
    check_map_path(path)
    narrow = np.spacing(np.abs(points).max(initial=0).astype(np.float32)) <= _PRECISION
    points, suffix = points.astype("<f4" if narrow else "<f8"), path.suffix.lower()
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".ply":
            write_table(file, "ply", dict(zip("xyz", points.T, strict=True)), [MARK])
        elif suffix == ".pcd":
            size, count = points.itemsize, len(points)
            header = (
                f"# {MARK}\nVERSION 0.7\nFIELDS x y z\nSIZE {size} {size} {size}\nTYPE F F F\nCOUNT 1 1 1\n"
                f"WIDTH {count}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {count}\nDATA binary\n"
            )
            file.write(header.encode() + points.tobytes())
        else:
            import laspy

            las = laspy.create(point_format=0)
            las.header.generating_software = MARK
            las.header.scales = np.full(3, _PRECISION)
            las.header.offsets = points[0].round().astype(float) if len(points) else np.zeros(3)
            las.x, las.y, las.z = points.T.astype(float)
            las.write(file, do_compress=suffix == ".laz")
