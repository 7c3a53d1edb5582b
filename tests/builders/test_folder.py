from dataclasses import replace

import laspy
import numpy as np
import pytest
from raw_files import assert_same_rows, cloud, made, write_sweeps

from experiments.benchmarks.bags import record_log
from spflow_jax.cli import main
from spflow_jax.data.dataset import TeacherLabels
from spflow_jax.data.synthetic import render_scene
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.metrics import flow_metrics
from spflow_jax.geometry.ground import find_ground
from spflow_jax.geometry.neighbours import nearest
from spflow_jax.training.distillation import load_dataset
from tfds_builders import DatasetConfig, load


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """A whole sweep with its ground, and a folder of it and the next."""
    folder, scene = tmp_path_factory.mktemp("street"), render_scene(1, "street", 20_000, whole=True)
    np.save(folder / "0.npy", scene.pair.source.points)
    np.save(folder / "1.npy", scene.pair.target.points)
    return scene, DatasetConfig("folder", str(folder))


def test_pairs_are_consecutive_within_a_sequence(tmp_path):
    write_sweeps(tmp_path / "drive10", ["9", "10"], seed=10)
    write_sweeps(tmp_path / "drive2/lidar", ["1", "2", "10"])
    write_sweeps(tmp_path / "alone", ["0"])
    write_sweeps(tmp_path / ".trash", ["0", "1"])
    (tmp_path / "drive10/loop").symlink_to(tmp_path)
    dataset = load(DatasetConfig("folder", str(tmp_path), axes="RDF", remove_ground=False))
    assert dataset.names == ("drive2/lidar/1", "drive2/lidar/2", "drive10/9")
    assert (dataset.axes, dataset.has_flow, dataset[0].flow) == ("rdf", False, None)
    for pair, seed in zip(dataset, (0, 1, 10), strict=True):
        assert_same_rows(pair.source.points, cloud(seed))
        assert_same_rows(pair.target.points, cloud(seed + 1))


def test_a_drive_may_keep_its_calibration_and_gps_beside_its_sweeps(tmp_path, caplog):
    write_sweeps(tmp_path / "lidar", "01")
    for name in ("calib.txt", "oxts/0.txt", "oxts/1.txt"):
        made(tmp_path / name).write_text("49.0 8.4 116.4 0.03\n" if "oxts" in name else "P0: 1\n")
    assert load(DatasetConfig("folder", str(tmp_path))).names == ("lidar/0",)
    assert "oxts" in caplog.text


def test_the_ground_goes_unless_it_is_asked_for(street):
    scene, config = street
    everything = scene.pair.source.points
    ground = find_ground(everything)
    assert ground.mean() > 0.2
    assert_same_rows(load(replace(config, remove_ground=False))[0].source.points, everything)
    assert_same_rows(load(config)[0].source.points, everything[~ground])


def test_a_sweep_with_no_ground_loses_nothing(tmp_path):
    assert len(load(DatasetConfig("folder", str(write_sweeps(tmp_path, "01"))))[0].source.points) == 60


def test_map_coordinates_keep_their_precision(tmp_path):
    source = cloud(0).astype(float) + np.array([5e5, 5.4e6, 300])
    np.save(tmp_path / "0.npy", np.vstack([source, [np.nan] * 3]))
    np.save(tmp_path / "1.npy", source + np.array([3.001, 0.002, 0]))
    pair = load(DatasetConfig("folder", str(tmp_path)))[0]
    assert_same_rows(pair.source.points - pair.source.points.min(axis=0), source - source.min(axis=0))
    assert_same_rows(pair.target.points, pair.source.points + np.array([3.001, 0.002, 0]))


def test_colour_is_kept_only_if_every_file_has_it(tmp_path):
    for index in range(2):
        np.savez(tmp_path / f"{index}.npz", points=cloud(index), colors=cloud(index) / 10)
    config = DatasetConfig("folder", str(tmp_path), remove_ground=False)
    target = load(config)[0].target
    np.testing.assert_allclose(target.colors, target.points / 10, atol=1e-6)
    np.savez(tmp_path / "2.npz", points=cloud(2))
    assert not load(config).has_colors
    assert load(config)[0].target.colors is None


def test_a_truncated_sweep_is_named(tmp_path):
    (tmp_path / "0.bin").write_bytes(np.ones((50, 4), np.float32).tobytes())
    (tmp_path / "1.bin").write_bytes(np.ones((50, 4), np.float32).tobytes()[:-6])
    with pytest.raises(SpflowError, match=r"1\.bin"):
        load(DatasetConfig("folder", str(tmp_path)))


def test_a_bad_scan_costs_only_its_two_pairs(tmp_path, caplog):
    (write_sweeps(tmp_path, "01234") / "2.npy").write_bytes(b"not an array")
    assert load(DatasetConfig("folder", str(tmp_path))).names == ("0", "3")
    assert "Left out 2 pairs" in caplog.text and "2.npy" in caplog.text


def test_a_scan_that_claims_too_many_points_is_not_loaded(tmp_path, caplog):
    for index in range(3):
        scan = laspy.create(point_format=0)
        scan.x, scan.y, scan.z = cloud(index).T
        scan.write(tmp_path / f"{index}.las")
    with (tmp_path / "2.las").open("r+b") as file:
        file.seek(107)
        file.write((30_000_000).to_bytes(4, "little"))
    assert load(DatasetConfig("folder", str(tmp_path))).names == ("0",)
    assert "limit" in caplog.text


def test_a_flow_file_among_the_scans_is_not_one(tmp_path):
    write_sweeps(tmp_path, "012")
    config = DatasetConfig("folder", str(tmp_path))
    before = load(config)
    assert (
        main(
            [
                "estimate",
                *(str(tmp_path / name) for name in ("0.npy", "1.npy")),
                "--method",
                "zero",
                "-o",
                str(tmp_path / "flow_0.npz"),
            ]
        )
        == 0
    )
    assert (load(config).names, load(config).fingerprint) == (("0", "1"), before.fingerprint)


def test_pairs_go_in_time_order_and_the_teacher_gets_their_time_steps(tmp_path):
    write_sweeps(tmp_path, ["1700000001.053", "1700000001.15", "1700000001.35"])
    seen = set()

    def teacher(source, target, dt):
        seen.add(round(dt, 4))
        return TeacherLabels(np.where(source.points < 2, np.nan, dt), np.ones(60))

    config = DatasetConfig("folder", str(tmp_path), teacher="rigid")
    dataset = load(config, teacher=teacher)
    assert (dataset.names, seen) == (("1700000001.053", "1700000001.15"), {0.097, 0.2})
    pair, labels = dataset.with_teacher_labels(1)
    np.testing.assert_array_equal(labels.confidence, (pair.source.points >= 2).all(axis=1))
    assert np.isfinite(labels.flow).all()
    assert load(replace(config, dt=0.5), teacher=teacher).time_steps == (0.5, 1)  # A frame is missing.


def test_a_teacher_that_labels_nothing_is_an_error(tmp_path):
    config = DatasetConfig("folder", str(write_sweeps(tmp_path, "012")), teacher="rigid")
    with pytest.raises(SpflowError, match="could label none of the 2 pairs"):
        load(config, teacher=lambda source, target: TeacherLabels(source.points, np.zeros(60)))


@pytest.mark.parametrize("kind", ["bag", "mcap"])
def test_a_recording_gives_the_pairs_of_its_folder(tmp_path, kind):
    write_sweeps(tmp_path / "log", "01234")
    np.savetxt(tmp_path / "log/times.txt", [0, 0.1, 0.3, 0.4, 0.5])
    recording = record_log(tmp_path / "log", made(tmp_path / "recordings/drive"), kind)
    for raw in (recording, recording.parent):
        config = DatasetConfig("folder", str(raw), holdout=1, remove_ground=False)
        dataset = load(config, "train")
        assert dataset.time_steps == pytest.approx((0.1, 0.2), abs=1e-5)
        assert_same_rows(dataset[1].target.points, cloud(2))
        assert_same_rows(load(config, "validation")[0].source.points, cloud(3))
    with pytest.raises(SpflowError, match="/other"):
        load(replace(config, topic="/other"))


def test_named_columns_are_honoured(tmp_path):
    for index in range(2):
        np.c_[np.arange(60), cloud(index), cloud(9)].astype(np.float32).tofile(tmp_path / f"{index}.bin")
    config = DatasetConfig("folder", str(tmp_path), columns="ring,x,y,z,a,b,c", remove_ground=False)
    assert_same_rows(load(config)[0].target.points, cloud(1))


def test_a_teacher_sees_whole_sweeps_once_and_its_labels_follow_their_points(street):
    scene, config = street
    seen = []

    def teacher(source, target):
        seen.append((len(source.points), len(target.points)))
        return TeacherLabels(2 * source.points, source.points[:, 0])

    for _ in range(2):
        dataset = load(replace(config, teacher="rigid"), teacher=teacher)
    assert seen == [(len(scene.pair.source.points), len(scene.pair.target.points))]
    pair, labels = dataset.with_teacher_labels(0)
    assert len(pair.source.points) < 0.9 * seen[0][0]
    np.testing.assert_array_equal(labels.flow, 2 * pair.source.points)
    np.testing.assert_array_equal(labels.confidence, pair.source.points[:, 0])
    assert not dataset.has_flow
    assert dataset.fingerprint != load(config).fingerprint
    with pytest.raises(SpflowError, match=r"data\.teacher"):
        load(config).with_teacher_labels(0)


def test_the_rigid_teacher_labels_a_drive_and_not_the_gap_in_it(tmp_path, caplog):
    pair, elsewhere = (render_scene(seed, "street", 20_000, whole=True).pair for seed in (2, 3))
    for index, sweep in enumerate((pair.source, pair.target, elsewhere.source)):
        np.save(tmp_path / f"{index}.npy", sweep.points)
    dataset = load_dataset(DatasetConfig("folder", str(tmp_path), teacher="rigid"))
    stored, labels = dataset.with_teacher_labels(0)
    truth = pair.flow[nearest(stored.source.points, pair.source.points, 1)[:, 0]]
    assert flow_metrics(labels.flow, truth).epe < 0.2 * flow_metrics(0 * truth, truth).epe
    assert labels.confidence.mean() > 0.5
    assert not dataset.with_teacher_labels(1)[1].confidence.any() and "no labels for 1:" in caplog.text
