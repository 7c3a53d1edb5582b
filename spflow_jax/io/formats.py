"""One reader for each binary format. Each imports its library only when such a file turns up."""

import re
from io import BytesIO
from itertools import takewhile
from pathlib import Path

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.io.columns import (
    cloud_from_array,
    cloud_from_columns,
    is_wanted,
    make_cloud,
    names_points,
)
from spflow_jax.types import Cloud

_POINT_ARRAYS = ("points", "xyz", "pos", "pc", "cloud", "vertices")


def read_npy(path: Path) -> Cloud:
    with path.open("rb") as file:
        return cloud_from_array(np.lib.format.read_array(file, allow_pickle=False))


def read_npz(path: Path) -> Cloud:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        if names_points(archive):
            return cloud_from_columns({name: archive[name].ravel() for name in archive if is_wanted(name)})
        keys = {name.lower(): name for name in archive}
        found = [name for name in _POINT_ARRAYS if name in keys] or list(keys) * (len(keys) == 1)
        if not found:
            raise SpflowError(f"it holds {', '.join(archive) or 'nothing'}. Name the cloud's array 'points'.")
        cloud = cloud_from_array(archive[keys[found[0]]])
        normals, colors = (
            next((archive[keys[name]].reshape(cloud.points.shape) for name in names if name in keys), default)
            for names, default in ((["normals"], cloud.normals), (["colors", "colours", "rgb"], cloud.colors))
        )
        return make_cloud(cloud.points, normals, colors)


def read_kitti(path: Path) -> Cloud:
    return _read_floats(path, 4, "x y z reflectance")


def read_nuscenes(path: Path) -> Cloud:
    return _read_floats(path, 5, "x y z intensity ring")


def _read_floats(path: Path, width: int, layout: str) -> Cloud:
    """These files have no header, so another layout would come out as plausible nonsense."""
    remedy = "End nuScenes sweeps with .pcd.bin, and save any other layout as .npy."
    size = path.stat().st_size
    if size % (4 * width):
        raise SpflowError(
            f"its {size} bytes are not whole rows of float32 {layout}. Is it cut short? {remedy}"
        )
    values = np.fromfile(path, "<f4")
    sample = np.nan_to_num(np.abs(values[:60_000]), posinf=0).astype(float)
    coordinates = sample.reshape(-1, width)[:, :3]
    if ((coordinates > 1e12) & (coordinates < 1e38)).mean() > 0.01:  # The largest float marks a lost return.
        raise SpflowError(f"its values are not float32 {layout}. {remedy}")
    if len(sample) >= 3000:
        # Columns differ in size from one another only when rows are cut at their true width.
        contrasts = {
            other: np.ptp(np.log1p(sample[: len(sample) // other * other]).reshape(-1, other).mean(axis=0))
            for other in (3, 4, 5, 6, 7)
        }
        for other, contrast in contrasts.items():
            if len(values) % other == 0 and contrast > 1.5 * contrasts[width] + 0.3:
                raise SpflowError(f"its rows seem to hold {other} values, not {layout}. {remedy}")
    return make_cloud(values.reshape(-1, width)[:, :3], None, None)


def read_pcd(path: Path) -> Cloud:
    from pypcd4 import Encoding, MetaData, PointCloud

    with path.open("rb") as file:
        header = {}
        while "DATA" not in header:
            line = file.readline()
            if not line:
                raise SpflowError("its PCD header has no DATA line. Is it cut short?")
            key, *words = line.decode("utf-8-sig", "replace").split() or ["#"]
            header[key.upper()] = " ".join(words)
        # pypcd4 refuses older versions, which differ only in the lines that they may leave out.
        header.pop("VERSION", None)
        header.setdefault("COUNT", "1 " * len(header.get("FIELDS", "").split()))
        metadata = MetaData.parse_header([f"{key} {words}" for key, words in header.items()])
        if metadata.data == Encoding.ASCII and metadata.points:
            rows = np.loadtxt(file, metadata.build_dtype(), ndmin=1)  # pypcd4 takes single spaces only.
        else:
            rows = PointCloud.from_fileobj(BytesIO(metadata.compose_header().encode() + file.read())).pc_data  # type: ignore[arg-type]
    _check_count(len(rows), metadata.points)
    columns = {name: rows[name] for name in rows.dtype.names or ()}
    packed = columns.get("rgb", columns.get("rgba"))
    if packed is not None and packed.itemsize == 4:
        blue, green, red, _ = np.ascontiguousarray(packed).view(np.uint8).reshape(-1, 4).T
        columns |= {"red": red, "green": green, "blue": blue}
    return cloud_from_columns(columns)


def read_ply(path: Path) -> Cloud:
    with path.open("rb") as file:
        head = takewhile(lambda line: line.strip() != b"end_header", file)
        header = b"".join(head).decode("latin-1")
        vertex = re.search(r"^element +vertex +(\d+)(.*?)(?=^element|\Z)", header, re.MULTILINE | re.DOTALL)
        if vertex is None:
            raise SpflowError("it has no PLY header with a vertex element. Is it cut short?")
        count, properties = int(vertex[1]), re.findall(r"^property +(\w+) +(\S+)", vertex[2], re.MULTILINE)
        if count == 0:
            return Cloud(np.empty((0, 3), np.float32))
        if (
            "format ascii" in header
            and "\nelement" not in header[: vertex.start()]
            and "list" not in dict(properties)
        ):
            # trimesh parses text a line at a time, several times slower.
            record = [(name, "f4" if kind in ("float", "float32") else "f8") for kind, name in properties]
            rows = np.loadtxt((line for line in file if line.strip()), record, ndmin=1, max_rows=count)
        else:
            from trimesh.exchange.ply import load_ply

            file.seek(0)
            rows = load_ply(file, fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"]["vertex"][
                "data"
            ]
    cloud = cloud_from_columns({name: rows[name].ravel() for kind, name in properties if kind != "list"})
    _check_count(len(cloud.points), count)
    return cloud


def read_las(path: Path) -> Cloud:
    import laspy

    with laspy.open(path) as reader:
        count = reader.header.point_count
        las = reader.read()
    _check_count(len(las.points), count)
    names = ["x", "y", "z", *(name for name in las.point_format.dimension_names if name not in "XYZ")]
    return cloud_from_columns({name: np.asarray(las[name]) for name in names if is_wanted(name)})


def read_feather(path: Path) -> Cloud:
    from pyarrow import feather

    table = feather.read_table(path)
    return cloud_from_columns({name: table[name].to_numpy() for name in table.column_names})


def _check_count(found: int, promised: int) -> None:
    if found != promised:
        raise SpflowError(f"its header promises {promised} points, but it holds {found}. Is it cut short?")
