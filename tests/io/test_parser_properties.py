"""For each parser of ours: what was written comes back, and any bytes give a result or our own error."""

import struct
import time
import tracemalloc
from contextlib import suppress
from functools import cache

import laspy
import lzf
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud
from scipy.spatial.transform import Rotation

from experiments.benchmarks.bags import KINDS, Recorder
from spflow_jax import SpflowError, read_cloud
from spflow_jax.io.logs import open_log
from spflow_jax.io.names import read_names
from spflow_jax.io.poses import read_poses, read_track
from spflow_jax.io.times import read_times

quick = settings(
    max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
generators = st.integers(0, 2**32).map(np.random.default_rng)
counts = st.integers(1, 40)


def scatter(rng, count):
    return (rng.normal(size=(count, 3)) * [20, 10, 2]).round(3)


@settings(quick, max_examples=200)
@given(
    generators,
    counts,
    st.sampled_from([",", ", ", ";", "\t", " ", "   ", "|"]),
    st.sampled_from([None, "{}", "# {}", "//{}", "Scan of the yard\n\n{}"]),
    st.sampled_from(["x y z", "X Y Z", "East North Height", "x(m) y(m) z(m)", "X1 Y1 Z1", "a b c"]),
    st.lists(st.sampled_from(["id", "time", "intensity"]), unique=True),
    st.sampled_from(["%.3f", "%.6e", "%+.3f", '"%.3f"']),
    st.booleans(),
)
def test_a_table_gives_back_its_points_or_is_refused(
    tmp_path, rng, count, separator, header, axes, extras, form, has_commas
):
    points = scatter(rng, count + 8)
    others = {
        "id": np.arange(len(points)),
        "time": 50 + np.linspace(0, 0.1, len(points)),
        "intensity": rng.random(len(points)),
    }
    columns = [*zip(axes.split(), points.T, strict=True), *((name, others[name]) for name in extras)]
    is_named = header is not None and axes != "a b c"
    # Without names, nothing can tell x from y, or an intensity from a small x.
    order = (
        rng.permutation(len(columns))
        if header
        else np.roll(range(len(columns)), extras[-1:] in (["id"], ["time"]))
    )
    rows = [separator.join(form % columns[at][1][row] for at in order) for row in range(len(points))]
    if has_commas and "," not in separator:
        rows = [row.replace(".", ",") for row in rows]
    heading = [header.format(separator.join(columns[at][0] for at in order))] if header else []
    (tmp_path / "scan.txt").write_text("\n".join(heading + rows))
    try:
        np.testing.assert_allclose(read_cloud(tmp_path / "scan.txt").points, points, atol=1e-9)
    except SpflowError:
        assert not is_named and (header or order[0])


@quick
@given(
    generators,
    counts,
    st.sampled_from(["ascii", "binary", "binary_compressed"]),
    st.lists(st.tuples(st.sampled_from(["u1", "i2", "f4", "f8"]), st.integers(0, 3)), max_size=4),
)
def test_a_pcd_gives_back_its_points_among_any_padding(tmp_path, rng, count, encoding, padding):
    points = scatter(rng, count).astype("f4")
    fields = [(axis, values[:, None]) for axis, values in zip("xyz", points.T, strict=True)]
    fields += [("_", np.ones((count, repeat), kind)) for kind, repeat in padding]
    names, blocks = zip(*(fields[at] for at in rng.permutation(len(fields))), strict=True)
    lines = {
        "FIELDS": names,
        "SIZE": [block.itemsize for block in blocks],
        "TYPE": [block.dtype.kind.upper() for block in blocks],
        "COUNT": [block.shape[1] for block in blocks],
        "POINTS": [count],
        "DATA": [encoding],
    }
    planes = b"".join(block.tobytes() for block in blocks)
    packed = lzf.compress(planes, 2 * len(planes) + 16)
    body = {
        "ascii": "\n".join(" ".join(map(str, row)) for row in np.hstack(blocks)).encode(),
        "binary": b"".join(block[row].tobytes() for row in range(count) for block in blocks),
        "binary_compressed": struct.pack("<II", len(packed), len(planes)) + packed,
    }
    header = "".join(f"{key} {' '.join(map(str, words))}\n" for key, words in lines.items())
    (tmp_path / "scan.pcd").write_bytes(header.encode() + body[encoding])
    np.testing.assert_array_equal(read_cloud(tmp_path / "scan.pcd").points, points)


def ply_file(rng, points, encoding, order, polygons):
    """Vertices with a list among their properties, and mixed polygons and PCL's camera around them."""
    elements = {
        "vertex": (
            ["double z", "list uchar short marks", "float64 x", "double y"],
            [("dBhhdd", z, 2, 7, 8, x, y) for x, y, z in points],
        ),
        "face": (["list uchar int vertex_indices"], [(f"B{size}i", size, *range(size)) for size in polygons]),
        "camera": (["float view_px", "int viewportx"], [("fi", 0.5, 640)]),
    }
    header, body = f"ply\nformat {encoding} 1.0\ncomment an element of style\n", b""
    for name in rng.permutation(list(elements)):
        properties, rows = elements[name]
        header += f"element {name} {len(rows)}\n" + "".join(f"property {line}\n" for line in properties)
        for layout, *values in rows:
            body += (
                struct.pack(order + layout, *values) if order else f"{' '.join(map(str, values))}\n".encode()
            )
    return f"{header}end_header\n".encode() + body + b"\n"


PLY_ENCODINGS = [("ascii", ""), ("binary_little_endian", "<"), ("binary_big_endian", ">")]


@quick
@given(generators, counts, st.sampled_from(PLY_ENCODINGS), st.lists(st.integers(3, 6), max_size=4))
def test_a_ply_gives_back_its_vertices_among_any_elements(tmp_path, rng, count, encoding, polygons):
    points = scatter(rng, count)
    (tmp_path / "scan.ply").write_bytes(ply_file(rng, points, *encoding, polygons))
    np.testing.assert_array_equal(read_cloud(tmp_path / "scan.ply").points, points)


@quick
@given(generators, st.integers(60, 300), st.integers(3, 12), st.booleans())
def test_a_bin_gives_back_its_points_or_is_refused(tmp_path, rng, count, width, by_channel):
    rows = np.c_[scatter(rng, count), rng.random((count, width - 3))].astype("f4")
    (rows.T if by_channel else rows).tofile(tmp_path / "scan.bin")
    try:
        np.testing.assert_array_equal(read_cloud(tmp_path / "scan.bin").points, rows[:, :3])
    except SpflowError:
        assert by_channel or width != 4


@quick
@given(generators, st.integers(4, 30), st.sampled_from(["{}.{}", "{}.{:09d}", "{}{:09d}", "scan_{}_{}"]))
def test_stamped_names_give_back_their_times(rng, count, form):
    stamps = (
        17 * 10**17 + rng.integers(10**9) + rng.integers(98 * 10**6, 102 * 10**6, count).cumsum()
    ).tolist()
    names = [form.format(*divmod(stamp, 10**9)) for stamp in stamps]
    assert read_names(rng.permutation(names).tolist())[:2] == (names, stamps)


@quick
@given(generators, counts, st.sampled_from([",", " ", ";", "\t"]), st.sampled_from([1, 1e3, 1e6, 1e9]))
def test_poses_and_times_come_back_under_any_order_of_columns(tmp_path, rng, count, separator, per_second):
    turns, places, times = (
        Rotation.random(count + 1, rng),
        scatter(rng, count + 1),
        1.7e9 + np.arange(count + 1) / 8,
    )
    names, order = np.array(["timestamp", "tx", "ty", "tz", "qx", "qy", "qz", "qw"]), rng.permutation(8)
    table = np.c_[times * per_second, places, turns.as_quat()][:, order]
    np.savetxt(tmp_path / "poses.txt", table, delimiter=separator, header=separator.join(names[order]))
    poses = read_poses(tmp_path / "poses.txt", count + 1)
    np.testing.assert_allclose(poses[:, :3], np.dstack([turns.as_matrix(), places]), atol=1e-9)
    np.testing.assert_allclose(read_times(tmp_path / "poses.txt"), times, rtol=0, atol=1e-6)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The bytes of a whole file of each kind, with its ending and the function that reads it."""
    folder, rng = tmp_path_factory.mktemp("samples"), np.random.default_rng(0)
    points = scatter(rng, 12).astype("f4")

    def read_log(path):
        for scan in open_log(path):
            scan.read()

    @cache
    def sample(name):
        path, reader = folder / name, read_cloud
        match name.split("."):
            case [encoding, "pcd"]:
                PointCloud.from_xyz_points(points.repeat(3, axis=0)).save(path, Encoding(encoding))
            case [encoding, "ply"]:
                path.write_bytes(ply_file(rng, points, *PLY_ENCODINGS[int(encoding)], [3, 4]))
            case [_, "las" | "laz"]:
                las = laspy.create(point_format=3, file_version="1.4")
                las.x, las.y, las.z = points.T
                las.write(path)
            case [_, "npy" | "npz" as ending]:
                (np.save if ending == "npy" else np.savez_compressed)(path, points)
            case [_, "bin"]:
                np.c_[points, np.ones(12, "f4")].tofile(path)
            case ["poses" | "times" as subject, _]:
                reader = read_track if subject == "poses" else read_times
                np.savetxt(
                    path,
                    np.c_[np.arange(12) / 10, points, [[0, 0, 0, 1]] * 12],
                    "%g",
                    header="t x y z qx qy qz qw",
                )
            case [_, "csv"]:
                np.savetxt(path, points, "%g", ",", header="X (mm),Y (mm),Z (mm)\n12", comments="")
            case [kind]:
                recorder, records = Recorder(kind), np.rec.fromarrays(list(points.T), names="x,y,z")
                path = recorder.write(
                    path, [("/p", at, recorder.cloud(at, records)) for at in range(0, 10**9, 10**8)]
                )
                path, reader = path if path.is_file() else next(path.glob(f"{kind}*")), read_log
        reader(path)
        return path.read_bytes(), path.suffix, reader

    return sample


JUNK = st.one_of(
    st.binary(max_size=6),
    st.sampled_from(
        [b"\xff\xff\xff\x7f", b"\xff" * 8, bytes(8), b"99999999999", b"-1", b"\n", b'"', b"nan", b" "]
    ),
)
EDITS = st.lists(st.tuples(st.integers(0, 2**32), st.booleans(), JUNK), max_size=3)
SAMPLES = "ascii.pcd binary.pcd binary_compressed.pcd 0.ply 1.ply a.las a.laz a.npy a.npz a.bin a.csv"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*SAMPLES.split(), "poses.txt", "times.txt", *KINDS])
@settings(quick, max_examples=15)
@given(edits=EDITS, is_cut=st.booleans())
def test_damaged_bytes_give_a_result_or_our_error_at_small_cost(tmp_path, samples, name, edits, is_cut):
    whole, ending, reader = samples(name)
    data = bytearray(whole)
    for seed, overwrites, junk in edits:
        at = np.random.default_rng(seed).integers(
            4100 * (ending == ".bag"), len(whole)
        )  # Past a bag's padding.
        data[at : at + overwrites * len(junk)] = junk
    path = tmp_path / f"damaged{ending}"
    path.write_bytes(data[: at if edits and is_cut else None])
    start = time.process_time()
    tracemalloc.start()
    with suppress(SpflowError):
        reader(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6 and time.process_time() - start < 5
