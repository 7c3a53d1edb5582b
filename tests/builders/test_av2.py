import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather
from raw_files import made

from spflow_jax.data.argoverse import CATEGORIES, Log, label_files
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.scoring import evaluate
from spflow_jax.io.clouds import read_cloud
from tfds_builders import DatasetConfig, load

STEP = 100_000_000
# A wall, the road, a car's nose, a point beside the car, a pedestrian who is about to vanish, a far wall.
POINTS = np.array([[5, 9, 2], [6, 0, 0.25], [10, 2, 1], [12, 0, 1], [20, 5, 1], [36, 0, 2]], np.float16)


def write_table(path, rows):
    feather.write_feather(pa.Table.from_pylist(rows), made(path))


def pose(time, x, y, z, yaw=0.0):
    turn = {"qw": np.cos(yaw / 2), "qx": 0.0, "qy": 0.0, "qz": np.sin(yaw / 2)}
    return {"timestamp_ns": time, **turn, "tx_m": float(x), "ty_m": float(y), "tz_m": float(z)}


def box(track, category, *where):
    size = {"length_m": 4.0, "width_m": 1.0, "height_m": 1.0, "num_interior_pts": 1}
    return {"track_uuid": track, "category": category, **size, **pose(*where)}


def write_log(log):
    """The vehicle drives 1 m forward, and a car crosses in front of it by 0.5 m."""
    for time in (0, STEP, 3 * STEP):
        sweep = pa.table(dict(zip("xyz", np.ascontiguousarray(POINTS.T), strict=True)))
        feather.write_feather(sweep, made(log / f"sensors/lidar/{time}.feather"))
    poses = [pose(0, 5000, 2000, 50, np.pi / 2), pose(STEP, 5000, 2001, 50, np.pi / 2)]
    write_table(log / "city_SE3_egovehicle.feather", poses)
    boxes = [
        box("car", "REGULAR_VEHICLE", 0, 10, 0, 1, np.pi / 2),
        box("car", "REGULAR_VEHICLE", STEP, 9, 0.5, 1, np.pi / 2),
        box("walker", "PEDESTRIAN", 0, 20, 5, 1),
    ]
    write_table(log / "annotations.feather", boxes)
    np.save(made(log / "map/a_ground_height_surface____PIT.npy"), np.full((40, 40), 50, np.float16))
    (log / "map/a___img_Sim2_city.json").write_text('{"R": [1, 0, 0, 1], "t": [-4990, -1990], "s": 2}')
    return log


def test_flow_comes_from_boxes_and_poses(tmp_path):
    log = write_log(tmp_path / "sensor/val/a")
    for raw in (tmp_path, log.parent, log):
        dataset = load(DatasetConfig("av2", str(raw)))
        assert (dataset.split, dataset.names) == ("test", ("a/0",))
    pair, annotation = dataset.annotated(0)
    order = np.argsort(pair.source.points[:, 0])
    np.testing.assert_array_equal(pair.source.points[order], POINTS)
    np.testing.assert_allclose(annotation.ego_flow, [[-1, 0, 0]] * 6, atol=1e-6)
    np.testing.assert_allclose(pair.flow[order, 1], [0, 0, 0.5, 0, 0, 0], atol=1e-6)
    categories = [CATEGORIES[index] for index in annotation.category[order]]
    assert categories == ["NONE", "NONE", "REGULAR_VEHICLE", "NONE", "PEDESTRIAN", "NONE"]
    assert annotation.scored[order].tolist() == [True, False, True, True, False, False]


def test_a_method_sees_whole_sweeps_and_is_scored_on_part(tmp_path):
    def ego_motion(source, target):
        assert len(source.points) == len(target.points) == len(POINTS)
        return np.tile([-1.0, 0, 0], (len(POINTS), 1))

    scores = evaluate(ego_motion, load(DatasetConfig("av2", str(write_log(tmp_path / "val/a"))))).as_dict()
    assert scores["epe"] == pytest.approx(0.5 / 3)
    assert scores["moving_foreground_epe"] == pytest.approx(0.5)
    assert scores["background_epe"] == pytest.approx(0, abs=1e-6)
    assert scores["static_foreground_epe"] is None
    assert scores["bucket_normalised_epe"] == pytest.approx(1)


def test_training_needs_no_labels_and_scoring_names_those_it_lacks(tmp_path):
    for split in ("train", "val"):
        (write_log(tmp_path / split / "a") / "annotations.feather").unlink()
    assert not load(DatasetConfig("av2", str(tmp_path)), "train").has_flow
    with pytest.raises(SpflowError, match=r"annotations\.feather is missing"):
        load(DatasetConfig("av2", str(tmp_path)))


def test_the_real_pair_gets_the_official_labels(real_data):
    log = next((real_data / "av2/val").iterdir())
    source, target = sorted((log / "sensors/lidar").iterdir())
    labels = Log(*label_files(log)).labels(read_cloud(source).points, int(source.stem), int(target.stem))
    table = feather.read_table(log / "flow_labels.feather")
    official = np.stack([table[f"flow_t{axis}_m"].to_numpy() for axis in "xyz"], axis=1)
    error = np.linalg.norm(labels.flow - official, axis=1)
    # The official labels take city coordinates through float32, which resolves half a millimetre there.
    assert error.max() < 1e-3
    assert error[(labels.category > 0) & labels.valid].max() < 1e-5
    assert (labels.ground != table["is_ground_0"].to_numpy()).sum() <= 1
    np.testing.assert_array_equal(labels.category, table["classes"].to_numpy())
    moving = np.linalg.norm(labels.flow - labels.ego_flow, axis=1) >= 0.05
    np.testing.assert_array_equal(moving, table["dynamic"].to_numpy())


def test_ego_motion_alone_has_its_known_error_on_the_real_pair(real_data):
    dataset = load(DatasetConfig("av2", str(real_data / "av2")))
    classes = evaluate(lambda source, target: dataset.annotated(0)[1].ego_flow, dataset).classes
    assert classes.moving_foreground_epe == pytest.approx(0.674, abs=5e-4)
    assert classes.background_epe == 0
