"""Small raw files in the layouts of the public downloads."""

import numpy as np
import png
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import feather


def cloud(seed, count=60, low=1.0, high=10.0):
    return np.random.default_rng(seed).uniform(low, high, (count, 3)).astype(np.float32)


def rows(points):
    """An order-free form of a cloud, for comparing."""
    points = np.asarray(points, np.float64)
    return points[np.lexsort(points.round(3).T[::-1])]


def assert_same_rows(actual, expected, atol=1e-5):
    np.testing.assert_allclose(rows(actual), rows(expected), atol=atol)


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_lidar_kitti(folder, pairs=3, shift=0.5):
    for index in range(pairs):
        source = cloud(index)
        flow = np.full_like(source, shift)
        np.savez(made(folder / f"{index:06}.npz"), pc1=source, pc2=source + flow, flow=flow)
    return folder


def write_corresponding(folder, before, after):
    np.save(made(folder / "pc1.npy"), before)
    np.save(folder / "pc2.npy", after)


def write_sweeps(folder, names, seed=0):
    for index, name in enumerate(names):
        np.save(made(folder / f"{name}.npy"), cloud(seed + index))
    return folder


def write_pfm(path, values, order="<"):
    height, width = values.shape
    header = f"Pf\n{width} {height}\n{-1.0 if order == '<' else 1.0}\n"
    made(path).write_bytes(header.encode() + values[::-1].astype(f"{order}f4").tobytes())


def write_flo(path, flow):
    size = np.array(flow.shape[1::-1], "<i4")
    made(path).write_bytes(np.float32(202021.25).tobytes() + size.tobytes() + flow.astype("<f4").tobytes())


def write_png(path, pixels):
    Image.fromarray(pixels.astype(np.uint8)).save(made(path))


def write_png16(path, pixels):
    mode = "L;16" if pixels.ndim == 2 else "RGB;16"
    png.from_array(pixels.reshape(len(pixels), -1).astype(np.uint16).tolist(), mode).save(made(path))


AV2_STEP = 100_000_000
# A wall, the road, a car's nose, a point beside the car, a pedestrian who is about to vanish, a far wall.
AV2_POINTS = np.array([[5, 9, 2], [6, 0, 0.25], [10, 2, 1], [12, 0, 1], [20, 5, 1], [36, 0, 2]], np.float16)


def _write_table(path, rows):
    feather.write_feather(pa.Table.from_pylist(rows), made(path))


def _pose(time, x, y, z, yaw=0.0):
    turn = {"qw": np.cos(yaw / 2), "qx": 0.0, "qy": 0.0, "qz": np.sin(yaw / 2)}
    return {"timestamp_ns": time, **turn, "tx_m": float(x), "ty_m": float(y), "tz_m": float(z)}


def _box(track, category, *where):
    size = {"length_m": 4.0, "width_m": 1.0, "height_m": 1.0, "num_interior_pts": 1}
    return {"track_uuid": track, "category": category, **size, **_pose(*where)}


def write_av2_log(log):
    """The vehicle drives 1 m forward, and a car crosses in front of it by 0.5 m."""
    for time in (0, AV2_STEP, 3 * AV2_STEP):
        sweep = pa.table(dict(zip("xyz", np.ascontiguousarray(AV2_POINTS.T), strict=True)))
        feather.write_feather(sweep, made(log / f"sensors/lidar/{time}.feather"))
    poses = [_pose(0, 5000, 2000, 50, np.pi / 2), _pose(AV2_STEP, 5000, 2001, 50, np.pi / 2)]
    _write_table(log / "city_SE3_egovehicle.feather", poses)
    boxes = [
        _box("car", "REGULAR_VEHICLE", 0, 10, 0, 1, np.pi / 2),
        _box("car", "REGULAR_VEHICLE", AV2_STEP, 9, 0.5, 1, np.pi / 2),
        _box("walker", "PEDESTRIAN", 0, 20, 5, 1),
    ]
    _write_table(log / "annotations.feather", boxes)
    np.save(made(log / "map/a_ground_height_surface____PIT.npy"), np.full((40, 40), 50, np.float16))
    (log / "map/a___img_Sim2_city.json").write_text('{"R": [1, 0, 0, 1], "t": [-4990, -1990], "s": 2}')
    return log


def write_labelled_log(log, times=(0.0, 0.2, 0.6)):
    """The sensor drives at 5 m/s. Rows 0 to 9 are a car that crosses at 2 m/s, and 10 to 12 unscored."""
    made(log / "times.txt").write_text("".join(f"{time}\n" for time in times))
    for index in range(len(times)):
        points = cloud(index)
        points[12] = (40, 40, 1)
        np.save(made(log / f"scans/{index:06}.npy"), points)
    for index, dt in enumerate(np.diff(times)):
        row, ego_motion = np.arange(60), np.eye(4)
        ego_motion[0, 3] = -5 * dt
        np.savez(
            made(log / f"truth/{index:06}.npz"),
            ego_motion=ego_motion,
            residual_flow=np.outer(row < 10, [0, 2 * dt, 0]),
            category=(row < 10).astype(np.uint8),
            valid=row != 10,
            ground=row == 11,
        )
    return log


def write_hdf5_scene(path, stamps, labelled=(), ego_motion=True):
    """OpenSceneFlow's layout, with the motion of `write_labelled_log` at 10 Hz."""
    h5py = pytest.importorskip("h5py")
    row = np.arange(60)
    with h5py.File(made(path), "w") as scene:
        for index, stamp in enumerate(stamps):
            group, points, pose = scene.create_group(str(stamp)), cloud(index), np.eye(4)
            points[12], pose[:2, 3] = (1, 36, 1), (0.5 * index, 900)
            group.update(lidar=np.c_[points, row].astype(np.float32), pose=pose, ground_mask=row == 11)
            if index in labelled:
                group["flow"] = (np.outer(row < 10, [0, 0.2, 0]) - [0.5, 0, 0]).astype(np.float32)
                group.update(flow_is_valid=row != 10, flow_category_indices=(19 * (row < 10)).astype(np.int8))
                if ego_motion:
                    group["ego_motion"] = np.eye(4) - 0.5 * np.eye(4, k=3)
    return path
