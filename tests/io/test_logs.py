import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from spflow_jax import SpflowError
from spflow_jax.io.logs import find_logs, is_log, open_log
from spflow_jax.io.names import read_names
from spflow_jax.io.times import read_times

POINTS = np.random.default_rng(0).normal(size=(20, 3))
EPOCH = 1_700_000_000


def make_log(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        np.save(folder / f"{name}.npy", POINTS)
    return folder


def steps(log):
    return np.diff([scan.time for scan in log]).round(5).tolist()


def translations(xs):
    poses = np.tile(np.eye(4), (len(xs), 1, 1))
    poses[:, 0, 3] = xs
    return poses


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["scan_0.95", "scan_1.053", "scan_1.15"], [0.103, 0.097]),
        (["scan_1.153", "scan_1.25", "scan_1.35"], [0.097, 0.1]),
        (["scan_0,95", "scan_1,053", "scan_1,15"], [0.103, 0.097]),
        (["scan_1.153", "scan_1.25"], [0.097]),
        (["11.905000000", "12.5000000", "12.105000000"], [0.1, 0.1]),
        (["11.905000123", "12.5000123", "12.105000123", "12.205000123"], [0.1, 0.1, 0.1]),
        (["11.951234567", "12.51234567", "12.151234567"], [0.1, 0.1]),
        (["12.412345678", "12.5123456", "12.612345678"], [0.1, 0.1]),
        ([f"{EPOCH}_950000000", f"{EPOCH + 1}_50000000", f"{EPOCH + 1}_150000000"], [0.1, 0.1]),
        ([f"os1_{EPOCH}950", f"os1_{EPOCH + 1}000", f"os1_{EPOCH + 1}150"], [0.05, 0.15]),
        ([f"{EPOCH}950000", f"{EPOCH + 1}000000"], [0.05]),
        ([f"9_{EPOCH}950000000", f"10_{EPOCH + 1}150000000"], [0.2]),
        (["950000000", "1000000000", "1050000000"], [0.05, 0.05]),
        ([f"{EPOCH}", f"{EPOCH + 2}"], [2]),
        (["2024-03-01-11-59-59-900", "2024-03-01-12-00-00-100"], [0.2]),
        (["20240301_115959", "20240301_120001"], [2]),
        (["8", "9", "12", "13"], [0.1, 0.3, 0.1]),
        (["frame_0", "frame_10", "frame_30", "frame_40"], [0.1, 0.2, 0.1]),
        (["0", "103", "207", "412"], [0.1, 0.1, 0.2]),
        (["run1.9", "run1.10", "run1.11"], [0.1, 0.1]),
        (["after", "before"], [0.1]),
    ],
)
def test_names_give_the_order_and_the_time_steps(tmp_path, names, expected):
    log = open_log(make_log(tmp_path, names))
    assert [scan.name for scan in log] == names
    assert steps(log) == pytest.approx(expected, abs=2e-5)


def test_an_order_that_the_names_leave_open_is_refused():
    with pytest.raises(SpflowError, match=r"ambiguous.*unpadded nanoseconds"):
        read_names(["12.51234567", "12.151234567"])


@pytest.mark.parametrize(
    "text",
    [
        "0\n0.1\n0.25\n",
        "0.000000e+00\r\n1.000000e-01\r\n\r\n2.500000e-01",
        "\ufefftime\n0\n0,1\n0,25\n",
        "Drive 5\n\n# seconds\n7\n7.1\n7.25\n",
        "2011-09-26 23:59:59.900000001\n2011-09-27 00:00:00.000000001\n2011-09-27 00:00:00.150000001\n",
        "2024-03-31T01:59:59.9+01:00\n2024-03-31T03:00:00+02:00\n2024-03-31T01:00:00.15Z\n",
        "26.09.2011 13:02:44,3\n26.09.2011 13:02:44,4\n26.09.2011 13:02:44,55\n",
        f"{EPOCH}000\n{EPOCH}100\n{EPOCH}250\n",
        f"{EPOCH}000000000,a.png\n{EPOCH}100000000,b.png\n{EPOCH}250000000,c.png\n",
        '"Mar 15, 2024 12:59:59.9 PM"\n"Mar 15, 2024 1:00:00.0 PM"\n"Mar 15, 2024 1:00:00.15 PM"\n',
        "time,frame\n2024-03-15 13:02:10.0,7\n2024-03-15 13:02:10.1,8\n2024-03-15 13:02:10.25,9\n",
        "frame,time\nn/a,0\n1,0.1\n2,0.25\n",
        "0\n100000\n250000\n",
        "time (ms)\n0\n100\n250\n",
        "frame;time\n0;0\n1;0,1\n2;0,25\n",
        "0 0.0\n1 0.1\n2 0.25\n",
        "0.pcd 0.0\n1.pcd 0.1\n2.pcd 0.25\n",
        "secs,nsecs\n4,950000000\n5,50000000\n5,200000000\n",
    ],
)
def test_a_times_file_reads_alike_however_it_was_saved(tmp_path, text):
    (tmp_path / "times.txt").write_bytes(text.encode())
    np.testing.assert_allclose(np.diff(read_times(tmp_path / "times.txt")), [0.1, 0.15], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0\n0.2\n0.1\n", "time 3, 0.1, is not later"),
        ("45366.54317\n45366.54318\n45366.54319\n", "spreadsheet's days"),
        ("01/02/2024 10:00:00\n02/02/2024 10:00:01\n03/02/2024 10:00:02\n", "the day or the month"),
        ("frame,time\n0,\n1,\n2,\n", "only frame, and no times"),
        ("0\nnan\n0.2\n", "time 2"),
        ("0\n100\n200\n", "seconds or milliseconds"),
        ("4 950000000\n5 50000000\n5 150000000\n", "'sec' and 'nsec'"),
        ("0\n0.1\nsoon\n", "line 3 has 'soon'"),
        ("0\n0.1\n", "2 times for 3 scans"),
        ("", "no line of numbers"),
    ],
)
def test_unclear_times_are_refused(tmp_path, text, cause):
    (make_log(tmp_path, range(3)) / "times.txt").write_text(text)
    with pytest.raises(SpflowError, match=f"times.txt.*{cause}"):
        open_log(tmp_path)


@pytest.mark.parametrize(
    ("scans", "times", "opened"),
    [
        ("scans", "times.txt", "."),
        ("scans", "times.txt", "scans"),
        ("scans", "scans/timestamps.txt", "scans"),
        ("velodyne_points/data", "velodyne_points/timestamps.txt", "."),
    ],
)
def test_times_in_or_beside_the_folder_are_used_and_poses_are_not(
    tmp_path, monkeypatch, scans, times, opened
):
    make_log(tmp_path / scans, range(3))
    (tmp_path / times).write_text("0\n0.2\n0.5\n")
    np.savetxt(tmp_path / "poses.txt", translations([0, 1, 2]).reshape(3, 16))
    monkeypatch.chdir(tmp_path / opened)
    assert steps(open_log(".")) == [0.2, 0.3] and steps(open_log(".", dt=0.05)) == [0.05, 0.05]
    assert all(scan.pose is None for scan in open_log("."))


@pytest.mark.parametrize(("first", "kept"), [(0, [0, 1, 3, 4]), (0, [0, 2]), (0, [2, 4]), (10, [0, 1, 4])])
def test_times_and_poses_stay_with_their_frames_when_scans_are_missing(tmp_path, first, kept):
    times = np.array([0, 0.1, 0.22, 0.3, 0.45])
    np.savetxt(make_log(tmp_path, np.add(first, kept)) / "times.txt", times)
    np.save(tmp_path / "poses.npy", translations(range(5)))
    log = open_log(tmp_path, poses=tmp_path / "poses.npy")
    assert [scan.time for scan in log] == times[kept].tolist() and [scan.pose[0, 3] for scan in log] == kept


def test_poses_that_fit_the_frames_in_no_sure_way_are_refused(tmp_path):
    np.save(make_log(tmp_path, [1, 2]) / "poses.npy", translations(range(5)))
    with pytest.raises(SpflowError, match="holds 5 poses, not 2"):
        open_log(tmp_path, poses=tmp_path / "poses.npy")


def test_timed_poses_are_interpolated_but_not_across_a_long_gap(tmp_path):
    times = np.r_[0:1:0.04, 3:4:0.04]
    turns = Rotation.from_rotvec(times[:, None] * [0, 0, 1]).as_quat()
    np.savetxt(tmp_path / "poses.txt", np.c_[EPOCH + times, times[:, None] * [5, 0, 0], turns])
    log = open_log(make_log(tmp_path, [f"{EPOCH + at}.15" for at in (0, 2, 3)]), poses=tmp_path / "poses.txt")
    assert log[1].pose is None and "1 of 3" in log.notes[0]
    np.testing.assert_allclose(log[2].pose[0], [np.cos(3.15), -np.sin(3.15), 0, 15.75], atol=1e-5)


@pytest.mark.parametrize("is_cameras", [True, False])
def test_kitti_odometrys_camera_poses_become_the_scanners(tmp_path, is_cameras):
    to_camera = np.array([[0, -1, 0, 0.01], [0, 0, -1, -0.07], [1, 0, 0, -0.3], [0, 0, 0, 1]])
    (tmp_path / "calib.txt").write_text(f"Tr: {' '.join(map(str, to_camera[:3].ravel()))}\n")
    poses = translations([0, 1, 2])
    poses[:, :3, :3] = Rotation.from_rotvec([[0, 0, 0], [0, 0, 0.1], [0, 0, 0.2]]).as_matrix()
    np.save(tmp_path / "poses.npy", to_camera @ poses @ np.linalg.inv(to_camera) if is_cameras else poses)
    log = open_log(make_log(tmp_path / "velodyne", range(3)), poses=tmp_path / "poses.npy")
    np.testing.assert_allclose([scan.pose for scan in log], poses, atol=1e-9)


def test_outputs_and_maps_inside_a_log_are_no_scans(tmp_path):
    make_log(tmp_path, range(2))
    np.savez(tmp_path / "5.npz", points=POINTS, format_version=1, ego_motion=np.eye(4), fit=1, poor_fit=False)
    (tmp_path / "map.pcd").touch()
    log = open_log(tmp_path)
    assert [scan.name for scan in log] == ["0", "1"] and "map.pcd" in log.notes[0]


def test_a_scans_signature_follows_its_content_and_column_names(tmp_path):
    first, second = open_log(make_log(tmp_path, range(2)))
    swapped = open_log(tmp_path, columns="y,x,z")[0]
    assert first.signature() == second.signature() != swapped.signature()
    np.testing.assert_array_equal(swapped.read().points, POINTS[:, [1, 0, 2]])


def test_logs_are_found_at_any_depth(tmp_path):
    for folder in ("day/10/scans", "day/10/truth", "day/9", ".hidden"):
        make_log(tmp_path / folder, range(2))
    make_log(tmp_path / "day", ["calib_cam_to_cam", "calib_velo_to_cam"])
    make_log(tmp_path / "lone", [0])
    (tmp_path / "day/loop").symlink_to(tmp_path)
    assert list(find_logs(tmp_path).items()) == [(name, tmp_path / name) for name in ("day/9", "day/10")]
    assert find_logs(tmp_path / "day/9") == {"9": tmp_path / "day/9"} and not is_log(tmp_path / "day")
    with pytest.raises(SpflowError, match="holds 1 cloud file, and flow needs two"):
        open_log(tmp_path / "lone")


def test_a_real_kitti_drive_has_its_scanners_times(real_data):
    (drive,) = find_logs(real_data / "kitti_raw").values()
    assert steps(open_log(drive)) == [0.10314, 0.10313]


@pytest.mark.parametrize(("unit", "step"), [(" [m]", 2000), ("", 2)])
def test_poses_in_a_stated_unit_are_converted_to_that_of_the_scans(tmp_path, unit, step):
    for index in range(2):
        np.save(tmp_path / f"{index}.npy", np.eye(3))
    (poses := tmp_path / "poses.csv").write_text(
        f"x{unit},y{unit},z{unit},qw,qx,qy,qz\n0,0,0,1,0,0,0\n2,0,0,1,0,0,0\n"
    )
    assert open_log(tmp_path, poses=poses, scale=0.001)[1].pose[0, 3] == pytest.approx(step)


def test_negative_times_in_names_are_refused_and_a_constant_dash_is_not():
    with pytest.raises(SpflowError, match="minus sign"):
        read_names(["t_-0.2", "t_-0.1", "t_0.0", "t_0.1"])
    assert read_names(["lat_-33.9_10", "lat_-33.9_9"]).names == ["lat_-33.9_9", "lat_-33.9_10"]
