import struct
import tracemalloc

import laspy
import numpy as np
import pyarrow
import pytest
from pyarrow import feather
from pypcd4 import Encoding, PointCloud

from spflow_jax import SpflowError, read_cloud
from spflow_jax.io.arrays import read_arrays
from spflow_jax.io.clouds import list_clouds

rng = np.random.default_rng(0)
POINTS = (rng.normal(size=(1200, 3)) * [20, 10, 1]).round(3).astype(np.float32)
LEVELS = rng.integers(256, size=(1200, 3)).astype(np.uint8)
NORMALS = (POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)).astype(np.float32)
NAMES = ["x", "y", "z", "nx", "ny", "nz", "red", "green", "blue"]
RECORDS = np.rec.fromarrays([*POINTS.T, *NORMALS.T, *LEVELS.T], names=NAMES)


def ply(encoding, order="<"):
    def write(path):
        types = ["float"] * 6 + ["uchar"] * 3
        properties = "".join(f"property {kind} {name}\n" for kind, name in zip(types, NAMES, strict=True))
        with path.open("wb") as file:
            file.write(f"ply\nformat {encoding} 1.0\nelement vertex 1200\n{properties}end_header\n".encode())
            if encoding == "ascii":
                np.savetxt(file, RECORDS, "%.9g")
            else:
                RECORDS.astype(RECORDS.dtype.newbyteorder(order)).tofile(file)

    return write


def pcd(encoding):
    packed = LEVELS.astype(np.uint32) @ np.uint32([1 << 16, 1 << 8, 1])
    fields = ["x", "y", "z", "normal_x", "normal_y", "normal_z", "rgb"]
    cloud = PointCloud.from_points([*POINTS.T, *NORMALS.T, packed], fields, [np.float32] * 6 + [np.uint32])
    return lambda path: cloud.save(path, encoding)


def las(path, origin=(0, 0, 0)):
    data = laspy.create(point_format=2)
    data.header.scales, data.header.offsets = np.full(3, 0.001), np.array(origin, float)
    data.x, data.y, data.z = (POINTS + np.array(origin, float)).T
    data.red, data.green, data.blue = LEVELS.T.astype(np.uint16) * 257
    data.write(path)


def floats(*extra):
    return lambda path: np.column_stack([POINTS, *extra]).astype("<f4").tofile(path)


# Each writer, and whether its file has normals and colours.
FILES = {
    "rows.npy": (lambda path: np.save(path, np.hstack([POINTS, LEVELS / 255, NORMALS])), True, True),
    "records.npy": (lambda path: np.save(path, RECORDS), True, True),
    "grid.npy": (lambda path: np.save(path, POINTS.reshape(30, 40, 3)), False, False),
    "columns.npy": (lambda path: np.save(path, POINTS.T), False, False),
    "named.npz": (lambda path: np.savez(path, colors=LEVELS, points=POINTS, normals=NORMALS), True, True),
    "only.npz": (lambda path: np.savez(path, POINTS), False, False),
    "xyz.npz": (lambda path: np.savez(path, **{name: RECORDS[name] for name in NAMES}), True, True),
    "kitti.BIN": (floats(LEVELS[:, 0] / 255), False, False),
    "nuscenes.pcd.bin": (floats(LEVELS[:, 0], LEVELS[:, 1] % 32), False, False),
    "ascii.pcd": (pcd(Encoding.ASCII), True, True),
    "binary.pcd": (pcd(Encoding.BINARY), True, True),
    "compressed.pcd": (pcd(Encoding.BINARY_COMPRESSED), True, True),
    "ascii.ply": (ply("ascii"), True, True),
    "little.ply": (ply("binary_little_endian"), True, True),
    "big.ply": (ply("binary_big_endian", ">"), True, True),
    "survey.las": (las, False, True),
    "survey.laz": (las, False, True),
    "sweep.feather": (
        lambda path: feather.write_feather(pyarrow.table(dict(zip("xyz", POINTS.T, strict=True))), path),
        False,
        False,
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_its_points_normals_and_colours(tmp_path, name):
    write, has_normals, has_colors = FILES[name]
    write(tmp_path / name)
    cloud = read_cloud(str(tmp_path / name))
    for field, expected, present in zip(
        cloud[:3], (POINTS, NORMALS, LEVELS / 255), (True, has_normals, has_colors), strict=True
    ):
        assert (field is not None) == present
        if present:
            np.testing.assert_allclose(field, expected, atol=1e-5)
            assert field.dtype in (np.float32, np.float64) and field.flags.writeable


@pytest.mark.filterwarnings("ignore:loadtxt")
@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_anywhere_is_refused_by_name(tmp_path, name):
    path = tmp_path / name
    FILES[name][0](path)
    whole = path.read_bytes()
    last_line = whole[:-1].rfind(b"\n") + 1 if "ascii" in name else len(whole) // 2 | 1
    whole_rows_short = [] if name.lower().endswith(".bin") else [len(whole) - 26 * 28]
    for size in (0, 3, 51, 251, last_line, *whole_rows_short):
        path.write_bytes(whole[:size])
        with pytest.raises(SpflowError, match=name):
            read_cloud(path)


@pytest.mark.parametrize("name", FILES)
def test_the_limit_is_exact(tmp_path, name):
    FILES[name][0](tmp_path / name)
    assert len(read_cloud(tmp_path / name, 1200).points) == 1200
    with pytest.raises(SpflowError, match="limit is 1,199"):
        read_cloud(tmp_path / name, 1199)


@pytest.mark.parametrize("name", ["survey.laz", "ascii.ply", "ascii.pcd", "table.csv"])
def test_a_slow_format_past_the_limit_is_refused_unparsed(tmp_path, name):
    path = tmp_path / name
    FILES[name][0](path) if name in FILES else np.savetxt(path, np.tile(POINTS, (3, 1)))
    path.write_bytes(path.read_bytes()[:-2000] + b"damage that only parsing would meet")
    with pytest.raises(SpflowError, match=r"limit is 100\."):
        read_cloud(path, 100)


def lying_las(data, count):
    return data[:107] + struct.pack("<I", count) + data[111:]


def lying_text(data, count):
    return data.replace(b"1200", b"%d" % count, 2 if b"POINTS" in data else 1)


def lying_npy(data, count):
    shape = b"(%d, 9), }" % count
    return data.replace(b"(1200, 9), }".ljust(len(shape)), shape)


@pytest.mark.parametrize(
    ("count", "cause"), [(30_000_000, "limit is 5,000,000"), (4_999_999, "cut short|truncated")]
)
@pytest.mark.parametrize(
    "name", [name for name in FILES if name[-3:] in ("las", "laz", "ply", "pcd") or name == "rows.npy"]
)
def test_a_header_that_lies_costs_no_memory(tmp_path, name, count, cause):
    path = tmp_path / name
    FILES[name][0](path)
    read_cloud(path)  # Imports.
    lie = {"las": lying_las, "laz": lying_las, "npy": lying_npy}.get(name[-3:], lying_text)
    path.write_bytes(lie(path.read_bytes(), count))
    tracemalloc.start()
    with pytest.raises(SpflowError, match=cause):
        read_cloud(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_a_laz_file_that_claims_huge_chunks_is_not_unpacked_a_chunk_at_a_time(tmp_path, monkeypatch):
    las(path := tmp_path / "scan.laz")
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 50_000), struct.pack("<I", 30_000_000), 1))
    monkeypatch.setattr("lazrs.ParLasZipDecompressor", lambda *_: pytest.fail("It would take a gigabyte."))
    np.testing.assert_allclose(read_cloud(path).points, POINTS, atol=1e-4)


def test_a_data_sets_arrays_are_checked_before_they_are_loaded(tmp_path):
    np.savez_compressed(tmp_path / "pair.npz", small=POINTS, large=np.zeros(5_000_001, bool))
    np.testing.assert_array_equal(read_arrays(tmp_path / "pair.npz", "small"), [POINTS])
    with pytest.raises(SpflowError, match=r"pair\.npz.*limit is 5,000,000"):
        read_arrays(tmp_path / "pair.npz", "small", "large")


def test_a_bin_past_the_limit_is_refused_by_its_size(tmp_path):
    with (tmp_path / "scan.bin").open("wb") as file:
        file.truncate(16 * 5_000_001)
    with pytest.raises(SpflowError, match="limit is 5,000,000"):
        read_cloud(tmp_path / "scan.bin")


@pytest.mark.parametrize("kind", ["ply", "pcd"])
def test_text_keeps_the_digits_of_map_coordinates_that_it_calls_floats(tmp_path, kind):
    header = {
        "ply": "ply\nformat ascii 1.0\nelement vertex 1200\nproperty float x\n"
        "property float y\nproperty float z\nend_header",
        "pcd": "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 1200\nDATA ascii",
    }
    points = POINTS + np.array([500_000, 5_400_000.0, 0])
    np.savetxt(tmp_path / f"map.{kind}", points, "%.3f", header=header[kind], comments="")
    np.testing.assert_allclose(read_cloud(tmp_path / f"map.{kind}").points, points, rtol=0, atol=1e-3)


def test_map_coordinates_keep_their_millimetres(tmp_path):
    origin = (500_000, 5_400_000, 100)
    las(tmp_path / "map.laz", origin)
    np.testing.assert_allclose(read_cloud(tmp_path / "map.laz").points - origin, POINTS, atol=1e-4)


def test_an_old_organised_pcd_keeps_its_nan_rows(tmp_path):
    header = "VERSION .5\r\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 2\nHEIGHT 2\nPOINTS 4\nDATA ascii\n"
    (tmp_path / "a.pcd").write_text(header + "1 2 3 \nnan nan nan\n4\t5  6\n7 8 9\n")
    expected = [[1, 2, 3], [np.nan] * 3, [4, 5, 6], [7, 8, 9]]
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.pcd").points, expected)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("renamed.bin", FILES["nuscenes.pcd.bin"][0], "seem to hold 5 values"),
        ("bare.bin", floats(), "seem to hold 3 values"),
        (
            "double.bin",
            lambda path: np.hstack([POINTS, LEVELS[:, :1] / 255]).round(3).tofile(path),
            "float32",
        ),
        ("pair.npz", lambda path: np.savez(path, pc1=POINTS, pc2=POINTS), "holds pc1, pc2"),
        ("flat.npy", lambda path: np.save(path, POINTS[:, :2]), r"shape \(1200, 2\)"),
        ("pickled.npy", lambda path: np.save(path, np.array([{}])), "pickled objects"),
        ("scan.e57", lambda path: path.write_text("?"), "no known format"),
        ("missing.ply", lambda path: None, "does not exist"),
    ],
)
def test_what_is_no_cloud_is_refused_with_its_cause(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(SpflowError, match=f"{name}.*{cause}"):
        read_cloud(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "count", "has_colors"),
    [
        ("pcl/bunny.pcd", 397, False),
        ("pcl/milk_color.pcd", 13704, True),
        ("pcl/cube.ply", 24, False),
        ("open3d/color.ply", 3017, True),
        ("open3d/test_sample_ascii.ply", 7, False),
        ("pypcd4/ascii_organized.pcd", 8, False),
        ("pypcd4/binary.pcd", 213, True),
        ("laspy/simple.laz", 1065, True),
        ("laspy/test1_4.las", 1000, False),
    ],
)
def test_files_of_other_tools(real_data, name, count, has_colors):
    cloud = read_cloud(real_data / "formats" / name)
    assert (len(cloud.points), cloud.colors is not None) == (count, has_colors)
    assert np.isfinite(cloud.points).all() and np.ptp(cloud.points, axis=0).max() > 0.01


@pytest.mark.parametrize(
    ("scans", "others"),
    [
        (["Scan2.bin", "scan10.pcd", "scan100.npy"], ["poses.txt", "scan10.txt", "._scan1.bin", "scan3.png"]),
        (["a.pcd", "b.pcd"], ["notes.txt"]),
        (["after.csv", "before.csv"], []),
        (["1700000000.25.pcd", "1700000000.5.pcd", "1700000001.0.pcd"], []),
        (["frame.2.npy", "frame.10.npy"], ["poses.npy"]),
        ([], ["photo.jpg"]),
    ],
)
def test_a_folder_lists_its_scans_in_natural_order(tmp_path, scans, others):
    for name in scans + others:
        (tmp_path / name).touch()
    assert [path.name for path in list_clouds(tmp_path)] == scans
