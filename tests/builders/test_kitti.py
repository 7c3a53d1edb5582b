import numpy as np
import pytest
from raw_files import assert_same_rows, cloud, made, write_corresponding, write_png, write_png16

from spflow_jax.errors import SpflowError
from spflow_jax.io.clouds import read_cloud
from spflow_jax.io.kitti import camera_view, read_scene, scene_files
from tfds_builders import DatasetConfig, load
from tfds_builders.kitti_o import KITTI_T
from tfds_builders.kitti_r import TEST_DRIVES
from tfds_builders.kitti_s import LEFT_OUT

PROJECTION = np.array([[20, 0, 8, 4.0], [0, 21, 5, 0.2], [0, 0, 1, 0.003]])
CAMERAS = (
    f"calib_time: 09-Jan-2012 13:57:47\nP_rect_02: {' '.join(map(str, PROJECTION.flat))}\n"
    "R_rect_00: 1 0 0 0 1 0 0 0 1\n"
)


def project(right_down_forward):
    u, v, w = PROJECTION @ np.vstack([right_down_forward.T, np.ones(len(right_down_forward))])
    return np.stack([u / w, v / w], axis=1)


def write_drive(root, name, frames):
    """A camera that looks along x, whose red and green give each pixel's column and row."""
    day = root / name[:10]
    made(day / "calib_cam_to_cam.txt").write_text(CAMERAS)
    (day / "calib_velo_to_cam.txt").write_text("R: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 0\n")
    v, u = np.mgrid[:10, :16]
    for frame in frames:
        points = np.random.default_rng(frame).uniform([-50, -20, -3, 0], [50, 20, 3, 1], (500, 4))
        points.astype(np.float32).tofile(made(day / name / f"velodyne_points/data/{frame:010}.bin"))
        write_png(day / name / f"image_02/data/{frame:010}.png", np.stack([u, v, 0 * u], axis=-1))
    return day / name


def test_the_published_lists_have_their_sizes():
    assert (200 - len(LEFT_OUT), len(KITTI_T)) == (142, 50)


def test_kitti_2015_points_project_back_to_their_pixels(tmp_path):
    rng = np.random.default_rng(0)
    first, second = rng.integers(0, 4, (2, 10, 16)) * 333
    flow, valid = rng.integers(-300, 300, (10, 16, 2)), rng.random((10, 16)) < 0.8
    files = scene_files(tmp_path, "000003")
    for path, pixels in zip(files, (first, second, np.dstack([flow + 32768, valid])), strict=False):
        write_png16(path, pixels)
    made(files[3]).write_text(CAMERAS)
    before, after = read_scene(*files)
    kept = valid & (first > 0) & (second > 0)
    pixels = np.argwhere(kept)[:, ::-1]
    np.testing.assert_allclose(project(before * [-1, -1, 1]), pixels, atol=1e-4)
    np.testing.assert_allclose(project(after * [-1, -1, 1]), pixels + flow[kept] / 64, atol=1e-4)
    np.testing.assert_allclose(after[:, 2], 0.54 * 20 * 256 / second[kept], rtol=1e-4)
    assert load(DatasetConfig("kitti_s", str(tmp_path))).names == ("000003",)

    write_png(files[2], np.ones((10, 16, 3)))
    with pytest.raises(SpflowError, match="3 channels of 8 bits"):
        load(DatasetConfig("kitti_s", str(tmp_path)))


def test_kitti_s_drops_ground_only_where_both_frames_have_it(tmp_path):
    before, after = cloud(0), cloud(1)
    before[[0, 1], 1] = after[[1, 2], 1] = -1.5
    before[3, 2] = after[4, 2] = 35
    for scene in ("000001", "000002"):
        write_corresponding(tmp_path / "KITTI_processed_occ_final" / scene, before, after)
    dataset = load(DatasetConfig("kitti_s", str(tmp_path)))
    assert dataset.names == ("000002",)
    assert_same_rows(dataset[0].target.points, np.delete(after, [1, 3, 4], axis=0))


def test_lidar_kitti_cuts_each_cloud_by_itself(tmp_path):
    source, target = cloud(0), cloud(1, 50)
    source[0, 1], source[1, 2], target[2, 1] = -1.5, 36, -1.5
    np.savez(tmp_path / "000002.npz", pc1=source, pc2=target, flow=-source)
    pair = load(DatasetConfig("lidar_kitti", str(tmp_path)))[0]
    assert_same_rows(pair.source.points, source[2:])
    assert_same_rows(pair.target.points, np.delete(target, 2, axis=0))
    np.testing.assert_array_equal(pair.flow, -pair.source.points)


def test_kitti_o_is_kitti_t_and_kitti_v(tmp_path):
    source, target = cloud(0, high=50), cloud(1, 70, high=50)
    for scene in range(6):
        np.savez(made(tmp_path / f"kitti_rm_ground/{scene:06}.npz"), pos1=source, pos2=target, gt=-source)
    whole = load(DatasetConfig("kitti_o", str(tmp_path)))
    assert (len(whole), whole.axes) == (6, "flu")
    assert_same_rows(whole[0].flow, -source[source[:, 0] < 35])
    assert_same_rows(whole[0].target.points, target[target[:, 0] < 35])
    parts = [load(DatasetConfig("kitti_t", str(tmp_path)), split).names for split in ("test", "train")]
    assert [list(map(int, names)) for names in parts] == [[1, 5], [0, 2, 3, 4]]


@pytest.mark.parametrize("white", [1, 255])
def test_kitti_r_from_the_archive_stays_in_metres(tmp_path, white):
    rng = np.random.default_rng(0)
    tables = rng.uniform([0, 0, -2] + [0] * 7, [50, 1, 2] + [1] * 7, (3, 200, 10))
    for name, table in zip("abc", tables, strict=True):
        np.save(
            made(tmp_path / f"KITTI_Raw/kitti_r_train_data/{name}.npy"),
            table * ([1] * 4 + [white] * 3 + [1] * 3),
        )
    np.savez(
        tmp_path / "KITTI_Raw/List_train.npz",
        List_train_pc1=["a.npy", "/data/b.npy", "c.npy"],
        List_train_pc2=["b.npy", "/data/c.npy", "not_downloaded.npy"],
    )
    dataset = load(DatasetConfig("kitti_r", str(tmp_path)))
    assert (len(dataset), dataset.has_colors, dataset.has_flow) == (2, True, False)
    kept = tables[2][(tables[2][:, 2] / 1.2 > -0.8) & (tables[2][:, 0] / 1.2 < 35)]
    assert_same_rows(np.hstack(dataset[1].target[:3]), kept[:, [0, 1, 2, 7, 8, 9, 4, 5, 6]])


def test_kitti_r_from_drives_skips_test_drives_and_gaps(tmp_path):
    drive = write_drive(tmp_path, "2011_09_26_drive_0002_sync", [0, 1, 3, 4])
    write_drive(tmp_path, "2011_09_28_drive_0002_sync", [0, 1])
    for raw in (tmp_path, drive.parent, drive):
        dataset = load(DatasetConfig("kitti_r", str(raw)))
        assert dataset.names == (f"{drive.name}/0000000000", f"{drive.name}/0000000003")
    x, y, z = read_cloud(drive / "velodyne_points/data/0000000004.bin").points.T
    pixels = project(np.stack([-y, -z, x], axis=1)).round()
    kept = (x > 0) & (x < 42) & (z > -0.96) & ((pixels >= 0) & (pixels < [16, 10])).all(axis=1)
    target = dataset[1].target
    stored = np.hstack([target.points, 255 * target.colors[:, :2]])
    assert_same_rows(stored, np.column_stack([x, y, z, pixels])[kept])


def test_the_real_kitti_2015_scene_has_its_known_counts_and_means(real_data):
    before, after = read_scene(*scene_files(real_data / "kitti_2015/training", "000002"))
    assert len(before) == 100_480
    np.testing.assert_allclose(before.mean(axis=0, dtype=float), (0.9114, -1.0918, 15.2936), atol=5e-5)
    np.testing.assert_allclose(
        (after - before).mean(axis=0, dtype=float), (-0.1671, -0.0096, -0.2680), atol=5e-5
    )
    flow = load(DatasetConfig("kitti_s", str(real_data / "kitti_2015")))[0].flow
    assert len(flow) == 40_526
    assert np.linalg.norm(flow, axis=1).mean() == pytest.approx(0.3753, abs=5e-5)


def test_the_official_mapping_agrees_with_the_scenes_and_drives_left_out(real_data):
    lines = [line.split() for line in (real_data / "kitti_2015/train_mapping.txt").read_text().splitlines()]
    assert {scene for scene, line in enumerate(lines) if not line} == LEFT_OUT
    drives = {(line[0], int(line[1].split("_")[4])) for line in lines if line}
    assert drives == {(day, drive) for day, numbers in TEST_DRIVES.items() for drive in numbers}


def test_the_real_drive_has_its_known_camera_view(real_data):
    day = real_data / "kitti_raw/2011_09_26"
    drive = day / "2011_09_26_drive_0002_sync"
    points = read_cloud(drive / "velodyne_points/data/0000000000.bin").points
    picture = drive / "image_02/data/0000000000.png"
    view = camera_view(points, picture, day / "calib_cam_to_cam.txt", day / "calib_velo_to_cam.txt")
    assert len(view.points) == 19_124
    dataset = load(DatasetConfig("kitti_r", str(real_data / "kitti_raw")))
    assert (len(dataset), dataset.has_colors) == (2, True)
