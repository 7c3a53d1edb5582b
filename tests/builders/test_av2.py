import numpy as np
import pytest
from pyarrow import feather
from raw_files import AV2_POINTS, write_av2_log

from spflow_jax.data.argoverse import CATEGORIES, Log, label_files
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.scoring import evaluate
from spflow_jax.io.clouds import read_cloud
from tfds_builders import DatasetConfig, load


def test_flow_comes_from_boxes_and_poses(tmp_path):
    log = write_av2_log(tmp_path / "sensor/val/a")
    for raw in (tmp_path, log.parent, log):
        dataset = load(DatasetConfig("av2", str(raw)))
        assert (dataset.split, dataset.names) == ("test", ("a/0",))
    pair, annotation = dataset.annotated(0)
    order = np.argsort(pair.source.points[:, 0])
    np.testing.assert_array_equal(pair.source.points[order], AV2_POINTS)
    np.testing.assert_allclose(annotation.ego_flow, [[-1, 0, 0]] * 6, atol=1e-6)
    np.testing.assert_allclose(pair.flow[order, 1], [0, 0, 0.5, 0, 0, 0], atol=1e-6)
    categories = [CATEGORIES[index] for index in annotation.category[order]]
    assert categories == ["NONE", "NONE", "REGULAR_VEHICLE", "NONE", "PEDESTRIAN", "NONE"]
    assert annotation.scored[order].tolist() == [True, False, True, True, False, False]


def test_a_method_sees_whole_sweeps_and_is_scored_on_part(tmp_path):
    def ego_motion(source, target):
        assert len(source.points) == len(target.points) == len(AV2_POINTS)
        return np.tile([-1.0, 0, 0], (len(AV2_POINTS), 1))

    scores = evaluate(
        ego_motion, load(DatasetConfig("av2", str(write_av2_log(tmp_path / "val/a"))))
    ).as_dict()
    assert scores["epe"] == pytest.approx(0.5 / 3)
    assert scores["moving_foreground_epe"] == pytest.approx(0.5)
    assert scores["background_epe"] == pytest.approx(0, abs=1e-6)
    assert scores["static_foreground_epe"] is None
    assert scores["bucket_normalised_epe"] == pytest.approx(1)


def test_training_needs_no_labels_and_scoring_names_those_it_lacks(tmp_path):
    for split in ("train", "val"):
        (write_av2_log(tmp_path / split / "a") / "annotations.feather").unlink()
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
