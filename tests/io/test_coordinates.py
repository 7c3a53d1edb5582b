"""Coordinates are read rightly or refused, and honest clouds are never refused."""

import laspy
import numpy as np
import pyproj
import pytest
from laspy.vlrs.known import GeoKeyEntryStruct

from spflow_jax import SpflowError, read_cloud
from spflow_jax.io.clouds import as_cloud
from spflow_jax.io.logs import open_log
from spflow_jax.types import Cloud

rng = np.random.default_rng(0)
N = 384
POINTS = rng.normal(size=(N, 3)) * [20, 10, 1]
SHINE, TIME, ZERO = rng.random(N), np.linspace(0, 0.1, N), np.zeros(N)
NORMALS = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)
UTM = np.array([500_000, 5_400_000, 100])
DEGREES = POINTS / [75_000, 111_000, 1] + [8.4, 49, 110]


def save(path, rows):
    if path.suffix == ".bin":
        np.ascontiguousarray(rows, "<f4").tofile(path)
    else:
        (np.save if path.suffix == ".npy" else np.savetxt)(path, rows)
    return path


def test_awkward_files_of_real_tools(real_data):
    folder = real_data / "awkward"
    names = {
        "three": "x,y,z",
        "radar": "x,y,z,a,b,c,d",
        "eight": "x y z _ i _ _ _",
        "time": "t,x,y,z",
        "one": "x,y,z,a,b",
    }
    for path in (folder / "read").iterdir():
        np.testing.assert_allclose(read_cloud(path).points, np.load(folder / "points.npy"), atol=1e-5)
    for path in (folder / "read_or_refuse").iterdir():
        with pytest.raises(SpflowError, match=r"seem to hold|first column|transpose|polar"):
            read_cloud(path)
        if columns := names.get(path.name.split("_")[0]):
            np.testing.assert_allclose(
                read_cloud(path, columns=columns).points, np.load(folder / "points.npy"), atol=1e-5
            )


@pytest.mark.parametrize(
    "extra",
    [
        [],
        [SHINE, np.arange(N) % 32],
        [NORMALS],
        [SHINE, NORMALS * 5],
        [ZERO + 1, 255 * SHINE, ZERO, ZERO, ZERO],
        [SHINE, NORMALS, ZERO],
        [SHINE, ZERO, ZERO, ZERO, TIME],
        [np.zeros((N, 9))],
        [SHINE, NORMALS, ZERO, rng.random((N, 4))],
        [rng.integers(5, size=(N, 15))],
    ],
)
def test_a_bin_of_another_width_is_refused_until_its_columns_are_named(tmp_path, extra):
    rows = np.column_stack([POINTS, *extra])
    path = save(tmp_path / "scan.bin", rows)
    with pytest.raises(SpflowError, match=r"seem to hold .* --columns"):
        read_cloud(path)
    names = ["x", "y", "z", *"_" * (rows.shape[1] - 3)]
    np.testing.assert_allclose(read_cloud(path, columns=names).points, POINTS, rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "columns", "cause"),
    [
        (np.c_[POINTS, SHINE].T, None, "channel by channel"),
        (POINTS.T, "x,y,z", "channel by channel"),
        (rng.normal(size=(N, 3)), None, "may hold 3 values"),
        (np.c_[POINTS / 5, SHINE].astype("f2").view("f4"), None, "float16"),
        (np.c_[POINTS * 1000, SHINE].astype("i4").view("f4"), None, "not float32"),
    ],
)
def test_a_bin_that_holds_no_rows_of_floats_is_refused(tmp_path, rows, columns, cause):
    with pytest.raises(SpflowError, match=cause):
        read_cloud(save(tmp_path / "scan.bin", rows), columns=columns)


@pytest.mark.parametrize("name", ["scan.txt", "scan.npy"])
@pytest.mark.parametrize(
    "first",
    [
        991.68 + TIME,
        1000 * TIME,
        np.tile(TIME[::4], 4),
        1.7e18 + 1e9 * TIME,
        ZERO + 1.7e9,
        ZERO + 7,
        np.arange(N) + 1000,
        rng.permutation(N),
        np.arange(N) % 32,
    ],
)
def test_a_leading_time_or_index_is_not_taken_for_x(tmp_path, name, first):
    path = save(tmp_path / name, np.c_[first, POINTS])
    with pytest.raises(SpflowError, match=r"its first column .* --columns"):
        read_cloud(path)
    np.testing.assert_array_equal(read_cloud(path, columns="_,x,y,z").points, POINTS)


def spinning(beams):
    """Beams that fire in turn, up and down alternately, between the ground and far walls."""
    azimuth, beam = np.meshgrid(np.linspace(0, 2 * np.pi, 900), np.arange(beams), indexing="ij")
    slope = np.where(beam % 2, 0.02, -0.2) + 0.01 * beam
    reach = np.where(slope < 0, -1.8 / slope.clip(max=-0.05), 40 + 5 * np.sin(3 * azimuth))
    return np.stack([reach * np.cos(azimuth), reach * np.sin(azimuth), reach * slope], -1).reshape(-1, 3)


GRID = np.stack(np.meshgrid(np.arange(20.0), np.arange(20.0), [0], indexing="ij"), -1).reshape(-1, 3)
HONEST = {
    "one point": POINTS[:1],
    "three points": POINTS[:3],
    "a dozen": POINTS[:12],
    "floor": POINTS * [1, 1, 0],
    "wall": POINTS * [0, 1, 1] + [5, 0, 0],
    "rough wall": POINTS * [0.001, 1, 1] + [5, 0, 0],
    "pole": POINTS * [0.0005, 0.001, 2] + [8, 49, 0],
    "small and far": POINTS / 1e4 + [8, 49, 1],
    "sorted by x": POINTS[np.argsort(POINTS[:, 0])],
    "grid": GRID,
    "cube": rng.random((N, 3)),
    "millimetres": (POINTS * 5000).round(),
    "with no returns": POINTS * (np.arange(N) % 3 > 0)[:, None],
    "4 beams": spinning(4),
    "16 beams": spinning(16),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_clouds_are_not_refused(tmp_path, name):
    points = HONEST[name].astype(np.float32)
    rows = np.c_[points, np.random.default_rng(1).random(len(points), np.float32)]
    for given in (points, rows, Cloud(points), save(tmp_path / "scan.bin", rows)):
        np.testing.assert_array_equal(as_cloud(given).points, points)


@pytest.mark.parametrize(
    "points",
    [
        POINTS + UTM,
        (POINTS + UTM).round(2),
        (POINTS + UTM).round(1),
        GRID / 2 + UTM + SHINE[0],
        GRID / 2 + UTM,
        (POINTS * 100 + UTM).round(),
    ],
)
def test_map_coordinates_in_float64_pass(points):
    assert as_cloud(points).points.tobytes() == points.tobytes()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (np.c_[POINTS, SHINE, SHINE].T, r"shape \(5, 384\).*transpose"),
        (np.ones((3, 16, 16)), r"shape \(3, 16, 16\)"),
        (np.stack([POINTS, POINTS]), r"shape \(2, 384, 3\)"),
        (np.ones((64, 1024)), r"shape \(64, 1024\)"),
        (DEGREES, "longitude and latitude.*UTM"),
        (DEGREES[:, [1, 0, 2]] * [1, 1, 0], "longitude and latitude"),
        ((POINTS + UTM).astype("f4"), "rounded to float32.*steps of 0.5"),
        ((POINTS + UTM).astype("f4").astype("f8"), "rounded to float32"),
        ((POINTS + np.array([2e5, 1.5e5, 0])).astype("f4").astype("f8"), "rounded to float32"),
        ((POINTS + np.array([4.3e6, 6e5, 4.7e6])).astype("f4").astype("f8"), "rounded to float32"),
        ((POINTS / [1, 1, 9] + [4.1e6, 6e5, 4.7e6]).astype("f4").astype("f8"), "rounded to float32"),
        ((POINTS + np.array([5.3e5, 1.8e5, 0])).astype("f4").astype("f8").round(3), "rounded to float32"),
    ],
)
def test_arrays_that_are_no_rows_of_metres_are_refused(tmp_path, rows, cause):
    for given in (rows, Cloud(rows), save(tmp_path / "scan.npy", rows)):
        with pytest.raises(SpflowError, match=cause):
            as_cloud(given, "The source")


def test_an_array_may_name_its_columns():
    for cloud in (
        as_cloud(np.c_[TIME, POINTS], columns="time x y z"),
        as_cloud(np.rec.fromarrays([TIME, *POINTS.T], names="t,x,y,z")),
    ):
        np.testing.assert_array_equal(cloud.points, POINTS)
        np.testing.assert_allclose(cloud.times, TIME, atol=1e-7)


def write_las(path, version="1.4", crs=None, keys=None):
    las = laspy.create(point_format=6 if version == "1.4" else 1, file_version=version)
    las.header.scales = np.full(3, 1e-4)
    if crs:
        las.header.add_crs(pyproj.CRS(crs))
    for key, value in (keys or {}).items():
        directory = las.header.vlrs.get("GeoKeyDirectoryVlr")[0]
        directory.geo_keys.append(GeoKeyEntryStruct(key, 0, 1, value))
        directory.geo_keys_header.number_of_keys += 1
    las.x, las.y, las.z = POINTS.T
    las.withheld, las.gps_time = np.arange(N) == 5, 3e8 + TIME
    las.write(path)
    return path


SURVEY_FOOT = 1200 / 3937


@pytest.mark.parametrize(
    ("version", "crs", "keys", "metres"),
    [
        ("1.2", None, None, 1),
        ("1.4", "EPSG:32632", None, 1),
        ("1.4", "EPSG:2903", None, SURVEY_FOOT),
        ("1.4", "EPSG:2903+5703", None, [SURVEY_FOOT, SURVEY_FOOT, 1]),
        ("1.2", "EPSG:2903", None, SURVEY_FOOT),
        ("1.2", "EPSG:32632", {4099: 9002}, [1, 1, 0.3048]),
    ],
)
def test_a_las_file_gives_metres_and_no_withheld_point(tmp_path, version, crs, keys, metres):
    cloud = read_cloud(write_las(tmp_path / "scan.laz", version, crs, keys))
    assert np.isnan(cloud.points[5]).all()
    np.testing.assert_allclose(np.delete(cloud.points, 5, 0), np.delete(POINTS * metres, 5, 0), atol=1e-4)
    np.testing.assert_allclose(cloud.times[6:], TIME[6:], atol=1e-6)


def test_a_stated_unit_is_never_applied_twice(tmp_path):
    write_las(tmp_path / "0.las", crs="EPSG:2903")
    np.savetxt(tmp_path / "1.txt", POINTS, header="x (mm), y (mm), z (mm)")
    np.savetxt(tmp_path / "2.txt", POINTS, header="x, y, z")
    *stated, plain = open_log(tmp_path, scale=0.001)
    np.testing.assert_array_equal(plain.read().points, POINTS)
    for scan in stated:
        with pytest.raises(SpflowError, match="Leave out the scale"):
            scan.read()


@pytest.mark.parametrize("version", ["1.2", "1.4"])
def test_a_las_file_in_degrees_is_refused(tmp_path, version):
    with pytest.raises(SpflowError, match="longitude and latitude"):
        read_cloud(write_las(tmp_path / "scan.las", version, "EPSG:4326"))


@pytest.mark.parametrize(
    ("name", "values", "stamp", "expected"),
    [
        ("t", (1e9 * TIME).astype("u4"), None, TIME),  # Ouster
        ("offset_time", (1e9 * TIME + 3e7).astype("u4"), None, TIME + 0.03),  # Livox
        ("time", (TIME - 0.1).astype("f4"), 1.7e9, TIME - 0.1),  # Velodyne
        ("timestamp", 1.7e9 + TIME, None, TIME),  # Hesai
        ("timestamp", 1.7e9 + TIME, 1.7e9 + 0.1, TIME - 0.1),  # RoboSense stamps the end.
        ("timestamp", 1.7e18 + 1e9 * TIME, 1.7e9, TIME),
        ("timestamp", (1e6 * (1800 + TIME)).astype("u4"), 5.0, TIME),  # Microseconds past the hour.
        ("scalar_Time", 1000 * TIME, None, TIME),
        ("time", 0.3 + TIME, None, TIME),
        ("time (ms)", TIME, None, TIME / 1000),
        ("time", ZERO, None, None),
        ("time", 10 * TIME, None, None),  # A share of the sweep.
        ("timestamp", (1e6 + TIME).astype("f4"), None, None),
        ("gps_time", 3e8 + 1000 * TIME, None, None),  # A survey, not a sweep.
        ("offset_ns", 1e9 * TIME, None, None),  # Argoverse, which is deskewed already.
    ],
)
def test_point_times_become_seconds_from_the_scans_stamp(tmp_path, name, values, stamp, expected):
    rows = np.rec.fromarrays([*POINTS.T, values], names=["x", "y", "z", name])
    rows[7] = 0  # No return, and no time either.
    times = read_cloud(save(tmp_path / "scan.npy", rows), stamp=stamp).times
    if expected is None:
        assert times is None
    else:
        np.testing.assert_allclose(times, expected * (np.arange(N) != 7), atol=2e-6)
