import os
import pickle
import shutil
import sqlite3
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache

import numpy as np
import pytest
from rosbags import rosbag2
from scipy.spatial.transform import Rotation

from experiments.benchmarks.bags import KINDS, START, Recorder, record_log
from spflow_jax import SpflowError
from spflow_jax.io import signatures
from spflow_jax.io.logs import find_logs, is_log, open_log
from spflow_jax.io.ros import index

recorder = cache(Recorder)
rng = np.random.default_rng(0)
POINTS = (rng.normal(size=(6, 40, 3)) * [20, 10, 1]).astype(np.float32)
STEP = 10**8


def records(points):
    return np.rec.fromarrays(list(points.T), names="x,y,z")


def clouds(kind, frames=range(6), topic="/points", points=POINTS):
    stamps = [START + STEP * frame for frame in frames]
    return [
        (topic, START + STEP * place + 5, recorder(kind).cloud(stamp, records(scan)))
        for place, (stamp, scan) in enumerate(zip(stamps, points, strict=False))
    ]


def data_file(recording):
    return recording if recording.is_file() else next(recording.glob(f"{recording.name}*"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_recording_gives_the_scans_of_the_folder_that_it_was_written_from(tmp_path, kind):
    (tmp_path / "scans").mkdir()
    for number, points in enumerate(POINTS):
        np.save(tmp_path / f"scans/{number}.npy", points)
    times = [0, 0.1, 0.21, 0.5, 0.6, 0.95]
    np.savetxt(tmp_path / "times.txt", times)
    recording = record_log(tmp_path, tmp_path / "a drive #1?", kind) if "db3" not in kind else None
    recording = recording or record_log(tmp_path, tmp_path / "drive", kind).rename(tmp_path / "a drive #1?")
    log = pickle.loads(pickle.dumps(open_log(recording)))
    assert log.notes == [] and [scan.name for scan in log] == sorted({scan.name for scan in log})
    np.testing.assert_allclose([scan.time - START / 1e9 for scan in log], times, atol=1e-6)
    order = [4, 0, 5, 2, 1, 3]
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda at: log[at].read().points, order)), POINTS[order])
    assert len({scan.signature() for scan in log}) == 6


@pytest.mark.parametrize("kind", ["mcap", "db3"])
def test_a_bare_storage_file_opens(tmp_path, kind):
    file = data_file(recorder(kind).write(tmp_path / "drive", clouds(kind)))
    assert len(open_log(file.rename(tmp_path / file.name))) == 6


@pytest.mark.parametrize("order", "<>")
def test_offsets_padding_byte_order_and_organised_rows_are_honoured(tmp_path, order):
    formats = [order + code for code in ("u4", "f4", "f8", "f4", "u2", "f4")]
    layout = {"names": ["t", "z", "x", "y", "ring", "rgb"], "formats": formats, "itemsize": 37}
    grid = np.zeros((4, 10), layout | {"offsets": [1, 5, 12, 20, 26, 30]})
    grid["x"], grid["y"], grid["z"] = POINTS[0].T.reshape(3, 4, 10)
    grid["t"] = np.arange(10) * 10**7
    grid["rgb"] = np.uint32(0x00FF3300).view(np.float32)
    messages = [("/p", at, recorder("mcap").cloud(START + at, grid, row_padding=5)) for at in (0, STEP)]
    cloud = open_log(recorder("mcap").write(tmp_path / "drive", messages))[1].read()
    np.testing.assert_array_equal(cloud.points, POINTS[0])
    np.testing.assert_allclose(cloud.times, np.tile(np.arange(10) / 100, 4), atol=1e-7)
    np.testing.assert_allclose(cloud.colors, [[1, 0.2, 0]] * 40, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"width": 41}, "promises 1 × 41 points"),
        ({"width": 10**9}, "limit is 5,000,000"),
        ({"point_step": 10}, "field z lies beyond"),
        ({"fields": []}, "its columns are none"),
    ],
)
def test_a_bad_message_costs_only_its_own_scan(tmp_path, change, cause):
    messages = clouds("bag")
    vars(messages[2][2]).update(change)
    log = open_log(recorder("bag").write(tmp_path / "drive", messages))
    with pytest.raises(SpflowError, match=f"scan {log[2].name} of .*drive.bag.*{cause}"):
        log[2].read()
    np.testing.assert_array_equal(log[3].read().points, POINTS[3])


def test_one_of_several_topics_must_be_chosen(tmp_path):
    path = recorder("bag").write(tmp_path / "a", clouds("bag") + clouds("bag", range(3), "/rear", POINTS[3:]))
    with pytest.raises(SpflowError, match=r"--topic: /points \(6 scans\), /rear \(3 scans\)"):
        open_log(path)
    with pytest.raises(SpflowError, match="no point clouds on /front"):
        open_log(path, topic="/front")
    np.testing.assert_array_equal([scan.read().points for scan in open_log(path, topic="rear")], POINTS[3:])


def test_two_sensors_on_one_topic_are_refused(tmp_path):
    messages = clouds("bag")
    messages[1][2].header.frame_id = "rear"
    with pytest.raises(SpflowError, match="mixes the frames lidar, rear"):
        open_log(recorder("bag").write(tmp_path / "a", messages))


def test_a_recording_without_clouds_says_what_it_holds(tmp_path):
    path = recorder("bag").write(
        tmp_path / "a", [("/chat", 1, recorder("bag").message("std_msgs/String", "hi"))]
    )
    with pytest.raises(SpflowError, match=r"no sensor_msgs/PointCloud2.*/chat \(std_msgs/msg/String\)"):
        open_log(path)


def test_real_packets_and_a_real_message(real_data, tmp_path):
    with pytest.raises(SpflowError, match=r"raw packets .*/os_node0/lidar_packets"):
        open_log(real_data / "formats/ros/packets_only.bag")
    data, store = (real_data / "formats/ros/pointcloud2.cdr").read_bytes(), recorder("db3").store
    with rosbag2.Writer(tmp_path / "real", version=9) as writer:
        connection = writer.add_connection("/points", "sensor_msgs/msg/PointCloud2", typestore=store)
        for time in (0, STEP):
            writer.write(connection, time, data)
    cloud = open_log(tmp_path / "real")[0].read()
    assert cloud.points.shape == (64_000, 3) and 1 < np.nanmax(np.abs(cloud.points)) < 300
    np.testing.assert_allclose([cloud.times.min(), cloud.times.max()], [0, 0.0498], atol=1e-3)


@pytest.mark.parametrize(
    ("frames", "rows", "times", "note"),
    [
        ([0, 2, 1, 3], [0, 2, 1, 3], [0, 1, 2, 3], ""),
        ([0, 1, 1, 2, 3], [0, 1, 3, 4], [0, 1, 2, 3], "repeat the time"),
        ([0, 0, 0, 0], [0, 1, 2, 3], [0, 1, 2, 3], "stand still"),
        ([50, 51, 0, 1], [0, 1, 2, 3], [0, 1, 2, 3], "jump"),
        ([-(10**10), 1 - 10**10, 2, 3], [0, 1, 2, 3], [0, 1, 2, 3], "jump"),
    ],
)
def test_header_times_set_the_order_unless_their_clock_fails(tmp_path, frames, rows, times, note):
    log = open_log(recorder("bag").write(tmp_path / "a", clouds("bag", frames)))
    np.testing.assert_array_equal([scan.read().points for scan in log], POINTS[rows])
    np.testing.assert_allclose([10 * (scan.time - START / 1e9) for scan in log], times, atol=1e-5)
    assert note in " ".join(log.notes) and len(log.notes) == bool(note)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "bag-bz2"])  # That one is slow.
def test_a_recording_cut_short_gives_what_it_holds(tmp_path, kind):
    points = rng.normal(size=(10, 20_000, 3)).astype(np.float32)
    recording = recorder(kind).write(tmp_path / "drive", clouds(kind, range(10), points=points))
    file = data_file(recording)
    os.truncate(file, int(file.stat().st_size * 0.78))
    log = open_log(recording)
    assert len(log) >= 7 and "cut short" in log.notes[0]
    np.testing.assert_array_equal([scan.read().points for scan in log], points[: len(log)])


def test_the_bag_of_a_killed_ros_1_recorder_opens(tmp_path):
    whole = recorder("bag").write(tmp_path / "a", clouds("bag")).read_bytes()
    index_at, size_at = whole.index(b"index_pos=") + 10, whole.index(b"size=", 4096) + 5
    data = bytearray(whole[: whole.index(POINTS[5].tobytes())])
    # Neither the index's position nor the open chunk's two sizes have been filled in.
    data[index_at : index_at + 8], data[size_at : size_at + 8] = bytes(8), bytes(8)
    (tmp_path / "a.bag.active").write_bytes(data)
    log = open_log(tmp_path / "a.bag.active")
    np.testing.assert_array_equal([scan.read().points for scan in log], POINTS[:5])
    assert "cut short" in log.notes[0]


def test_messages_left_in_sqlites_journal_are_read(tmp_path):
    file = data_file(recorder("db3").write(tmp_path / "drive", clouds("db3")))
    with closing(sqlite3.connect(file)) as database:
        last = database.execute("SELECT * FROM messages WHERE id = 6").fetchone()
        database.executescript("DELETE FROM messages WHERE id = 6; PRAGMA journal_mode = WAL")
        with database:
            database.execute("INSERT INTO messages VALUES (?, ?, ?, ?)", last)
        shutil.copytree(file.parent, tmp_path / "killed/drive", ignore=shutil.ignore_patterns("*.yaml"))
    (tmp_path / "killed/drive" / file.name).rename(tmp_path / "killed/drive/drive_0.db3")
    (tmp_path / f"killed/drive/{file.name}-wal").rename(tmp_path / "killed/drive/drive_0.db3-wal")
    log = open_log(tmp_path / "killed/drive")
    np.testing.assert_array_equal(log[5].read().points, POINTS[5])
    assert "no metadata.yaml" in log.notes[0]


@pytest.mark.parametrize("kind", ["bag-lz4", "mcap-zstd"])
def test_a_damaged_chunk_is_passed_over(tmp_path, kind):
    points = rng.normal(size=(4, 90_000, 3)).astype(np.float32)
    file = data_file(recorder(kind).write(tmp_path / "drive", clouds(kind, range(4), points=points)))
    magic = b"\x04\x22\x4d\x18" if "lz4" in kind else b"\x28\xb5\x2f\xfd"
    file.write_bytes(file.read_bytes().replace(magic, b"oops", 2).replace(b"oops", magic, 1))
    log = open_log(file)
    np.testing.assert_array_equal([scan.read().points for scan in log], points[[0, 2, 3]])
    assert "1 damaged" in log.notes[0]


def test_a_split_bag_is_one_log_and_a_folder_of_recordings_is_many(tmp_path):
    fleet, messages = tmp_path / "fleet", clouds("mcap")
    (fleet / "split").mkdir(parents=True)
    for name, part in {"split/split_2": messages[:3], "split/split_10": messages[3:], "b": messages}.items():
        data_file(recorder("mcap").write(tmp_path / name.split("/")[-1], part)).rename(fleet / f"{name}.mcap")
    (fleet / "split/split_11.mcap").touch()
    (fleet / "split/metadata.yaml").write_text("relative_file_paths:\n  - split_2.mcap\n  - split_3.mcap\n")
    for name in ("a.bag", "b.bag", "cars.csv", "drivers.txt"):
        (fleet / name).touch()
    assert not is_log(fleet) and list(find_logs(fleet)) == ["a", "b.bag", "b.mcap", "split"]
    log = open_log(fleet / "split")
    np.testing.assert_array_equal([scan.read().points for scan in log], POINTS)
    assert "split_11.mcap" in log.notes[0] and "lacks split_3.mcap" in log.notes[1]


@pytest.mark.parametrize("kind", ["bag-lz4", "db3", "mcap"])
def test_memory_does_not_grow_with_the_recording(tmp_path, kind):
    path = recorder(kind).write(
        tmp_path / "a", clouds(kind, range(60), points=np.ones((60, 50_000, 3), "f4"))
    )
    open_log(path)[0].read()  # Imports.
    tracemalloc.start()
    assert sum(len(scan.read().points) for scan in open_log(path)) == 3_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 36e6 / 4


def test_a_second_opening_does_not_read_the_recording_again(tmp_path, monkeypatch):
    monkeypatch.setattr(signatures, "_SETTLING", -1)
    path = recorder("bag").write(tmp_path / "a", clouds("bag", points=POINTS.repeat(50, axis=1)))
    first = open_log(path)
    monkeypatch.setattr(index, "walk", None)
    assert [vars(scan) for scan in open_log(path)] == [vars(scan) for scan in first]


def matrix(position, turn):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(turn).as_matrix(), position
    return pose


MOUNT = matrix([1, 0.2, 1.5], [0.1, 0, 1.6])
ANTENNA = matrix([-1, 0, 2], [0, 0, 0.3])
MAP = matrix([500, 20, 0], [0, 0, 2])


def base(stamp):
    seconds = (stamp - START) / 1e9
    return matrix([10 * seconds, seconds, 0], [0, 0, 3 + seconds])


def drive(kind, path, until=6, has_mount=True):
    """Clouds at 10 Hz, and poses at 14 Hz, so that none falls on a cloud's time."""
    make = recorder(kind).message

    def parts(pose, point):
        turn = make("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        return make(f"geometry_msgs/{point}", *pose[:3, 3]), turn

    def tf(stamp, *links):
        transforms = [
            make(
                "geometry_msgs/TransformStamped",
                recorder(kind).header(stamp, parent),
                child,
                make("geometry_msgs/Transform", *parts(pose, "Vector3")),
            )
            for parent, child, pose in links
        ]
        return make("tf2_msgs/TFMessage", transforms)

    mounts = [("base_link", "/lidar", MOUNT)] * has_mount + [("base_link", "gps", ANTENNA)]
    messages = [
        *clouds(kind),
        ("/tf_static", START, tf(0, *mounts)),
        ("/tf", START, tf(START, ("map", "odom", MAP))),
    ]
    still = make("geometry_msgs/Twist", *[make("geometry_msgs/Vector3", 0, 0, 0)] * 2)
    for stamp in range(START - 10**7, START + until * STEP, 7 * 10**7):
        header, pose = (
            recorder(kind).header(stamp, "odom"),
            make("geometry_msgs/Pose", *parts(base(stamp) @ ANTENNA, "Point")),
        )
        uncertain = [
            make(f"geometry_msgs/{name}WithCovariance", value, np.zeros(36))
            for name, value in (("Pose", pose), ("Twist", still))
        ]
        messages += [
            ("/tf", stamp, tf(stamp, ("odom", "base_link", base(stamp)))),
            ("/odom", stamp, make("nav_msgs/Odometry", header, "gps", *uncertain)),
            ("/pose", stamp, make("geometry_msgs/PoseStamped", header, pose)),
        ]
    return recorder(kind).write(path, messages)


@pytest.mark.parametrize("kind", ["bag", "db3", "mcap-zstd"])
def test_poses_are_interpolated_and_composed_to_the_clouds_frame(tmp_path, kind):
    path = drive(kind, tmp_path / "drive")
    expected = np.array([base(START + frame * STEP) @ MOUNT for frame in range(6)])
    assert all(scan.pose is None for scan in open_log(path))
    for source, world in {"tf": np.eye(4), "tf:map": MAP, "/odom": np.eye(4), "pose:gps": np.eye(4)}.items():
        np.testing.assert_allclose(
            [scan.pose for scan in open_log(path, poses=source)], world @ expected, atol=1e-3
        )
    for source, cause in {
        "/pose": "it names none",
        "/imu": "from: /odom, /pose, tf",
        "tf:mars": "no moving link",
    }.items():
        with pytest.raises(SpflowError, match=cause):
            open_log(path, poses=source)


def test_poses_are_not_made_up_where_the_recording_has_none(tmp_path):
    log = open_log(drive("bag", tmp_path / "early", until=3), poses="tf")
    assert [scan.pose is None for scan in log] == [False] * 4 + [True] * 2 and "2 of 6" in log.notes[0]
    with pytest.raises(SpflowError, match=r"does not link the clouds' frame 'lidar' .*\(gps\)"):
        open_log(drive("bag", tmp_path / "unmounted", has_mount=False), poses="/odom")
