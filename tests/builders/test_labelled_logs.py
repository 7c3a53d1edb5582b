"""Whole sweeps with true flow: our layout of logs, and OpenSceneFlow's."""

import os
import sys

import numpy as np
import pytest
from raw_files import cloud, write_hdf5_scene, write_labelled_log

from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.scoring import evaluate
from tfds_builders import DatasetConfig, load, splits

MICROSECONDS = [1_550_000_000_000_000 + 100_000 * step for step in range(4)]


def ego_motion_alone(source, target, dt):
    assert len(source.points) == len(target.points) == 60
    return np.tile([-5 * dt, 0, 0], (60, 1))


def test_a_method_gets_each_pairs_time_step_and_is_scored_on_known_points(tmp_path):
    write_labelled_log(tmp_path / "a")
    dataset = load(DatasetConfig("logs", str(tmp_path)))
    assert (dataset.split, dataset.names) == ("test", ("a/000000", "a/000001"))
    scores = evaluate(ego_motion_alone, dataset)
    assert [scene.epe for scene in scores.scenes.values()] == pytest.approx([4 / 57, 8 / 57], abs=1e-6)
    assert scores.classes.moving_normalised_epe["car"] == pytest.approx(1)
    assert scores.classes.background_epe == pytest.approx(0, abs=1e-6)


def test_logs_under_train_are_for_training_and_a_wrong_truth_is_left_out(tmp_path, caplog):
    write_labelled_log(tmp_path / "train/a")
    np.save(write_labelled_log(tmp_path / "val/b") / "scans/000000.npy", cloud(0, 50))
    config = DatasetConfig("logs", str(tmp_path))
    assert (len(load(config, "train")), load(config).names) == (2, ("val/b/000001",))
    assert "one row for each of the 50" in caplog.text


def test_a_real_log_has_the_flow_of_its_truth(real_data):
    dataset = load(DatasetConfig("logs", str(real_data / "logs/tri_1")), limit=1)
    (pair, annotation), (rows, _) = dataset.annotated(0), dataset.raw_rows(0)
    truth = np.load(real_data / "logs/tri_1/truth/000000.npz")
    moved = np.c_[pair.source.points, np.ones(len(rows))] @ truth["ego_motion"][:3].T
    np.testing.assert_allclose(
        pair.source.points + pair.flow, moved + truth["residual_flow"][rows], atol=1e-4
    )
    assert 0.1 < annotation.scored.mean() < 0.9
    assert dataset.time_steps[0] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("ticks", [1, 10, 1000], ids=["waymo", "zod", "av2"])
@pytest.mark.parametrize("ego_motion", [True, False])
def test_an_hdf5_scene_is_scored_on_its_labelled_sweeps(tmp_path, ticks, ego_motion):
    stamps = [ticks * stamp for stamp in MICROSECONDS]
    write_hdf5_scene(tmp_path / "a.h5", stamps, labelled=[0, 2], ego_motion=ego_motion)
    dataset = load(DatasetConfig("open_scene_flow", str(tmp_path)))
    assert dataset.names == (f"a/{stamps[0]}", f"a/{stamps[2]}")
    scores = evaluate(ego_motion_alone, dataset)
    assert scores.epe == pytest.approx(2 / 57, abs=1e-6)
    assert scores.classes.moving_normalised_epe["car"] == pytest.approx(1)


def test_a_leaderboards_masks_choose_the_sweeps_and_points(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(write_hdf5_scene(tmp_path / "a.h5", MICROSECONDS, labelled=[0, 1, 2]), "r+") as scene:
        scene[str(MICROSECONDS[1])]["eval_mask"] = (np.arange(60) < 12)[:, None]
    scores = evaluate(ego_motion_alone, load(DatasetConfig("open_scene_flow", str(tmp_path))))
    assert (scores.pairs, scores.epe) == (1, pytest.approx(0.2))


def test_hdf5_scenes_train_without_labels_and_a_cut_file_is_left_out(tmp_path, caplog):
    write_hdf5_scene(tmp_path / "train/a.h5", MICROSECONDS)
    os.truncate(write_hdf5_scene(tmp_path / "train/cut.h5", MICROSECONDS), 900)
    write_hdf5_scene(tmp_path / "val/b.h5", MICROSECONDS)
    (tmp_path / "train/index_total.pkl").write_text("never opened")
    config = DatasetConfig("open_scene_flow", str(tmp_path), holdout=1)
    assert splits(config) == ("train", "validation")
    dataset = load(config, "train")
    assert (dataset.names, dataset.has_flow) == ((f"a/{MICROSECONDS[0]}",), False)
    assert "cut.h5" in caplog.text


def test_a_huge_sweep_is_refused_before_it_is_loaded(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as scene:
        for stamp in "12":
            scene.create_dataset(f"{stamp}/lidar", (10**12, 3), np.float32, chunks=(8, 3))
    with pytest.raises(SpflowError, match="past the limit"):
        load(DatasetConfig("open_scene_flow", str(tmp_path)))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(SpflowError, match=r"spflow-jax\[hdf5\]"):
        load(DatasetConfig("open_scene_flow", str(tmp_path)))
