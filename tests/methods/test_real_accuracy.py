import numpy as np
import pytest
from boxes import error
from scipy.stats import spearmanr

from spflow_jax import Stream, estimate, read_cloud
from spflow_jax.evaluation.scoring import evaluate
from tfds_builders import DatasetConfig, load


def scores(real_data, name, method):
    dataset = load(DatasetConfig(name, str(real_data / name)))
    return evaluate(
        lambda source, target: np.nan_to_num(estimate(source.points, target.points, method).flow), dataset
    )


def test_rigid_on_lidar_kitti(real_data):
    found = scores(real_data, "lidar_kitti", "rigid")
    assert found.epe <= 0.045 and found.acc_relaxed >= 0.95


def test_told_the_axes_rigid_is_no_worse_on_lidar_kitti(real_data):
    dataset = load(DatasetConfig("lidar_kitti", str(real_data / "lidar_kitti")))
    found = evaluate(
        lambda a, b: np.nan_to_num(estimate(a.points, b.points, axes=dataset.axes).flow), dataset
    )
    assert found.epe <= 0.045


def test_a_map_offset_costs_lidar_kitti_little(real_data):
    dataset, origin = load(DatasetConfig("lidar_kitti", str(real_data / "lidar_kitti"))), (4e5, 5.4e6, 300)
    plain, shifted = (
        evaluate(lambda a, b, by=by: estimate(a.points + by, b.points + by).flow, dataset, 16).epe
        for by in (np.zeros(3), np.array(origin))
    )
    assert shifted < plain + 0.01


def test_rigid_on_flying_things(real_data):
    assert scores(real_data, "ft3d_s", "rigid").epe <= 0.02


def test_rigid_on_argoverse(real_data):
    found = scores(real_data, "av2", "rigid").classes
    assert found.moving_foreground_epe <= 0.06 and found.background_epe <= 0.012


@pytest.mark.parametrize("name", ["lidar_kitti", "ft3d_s"])
def test_the_shipped_network_without_being_told_the_axes(real_data, name):
    assert scores(real_data, name, "network").epe <= 0.25


def test_a_stream_follows_a_van_and_a_cyclist(real_data):
    log, stream = real_data / "logs/kitti_0005", Stream()
    results = [stream.push(log / f"scans/{index:06d}.laz") for index in range(38, 46)]
    result, truth = results[-1], np.load(log / "truth/000044.npz")
    own = np.linalg.norm(truth["residual_flow"], axis=1)
    moves, rests = (truth["valid"] & ~truth["ground"] & rows for rows in (own > 0.05, own == 0))
    assert error(result.residual_flow[moves], truth["residual_flow"][moves]) < 0.1 * own[moves].mean()
    assert result.moving[moves].mean() > 0.95 and result.moving[rests].mean() < 0.005


def test_the_confidence_ranks_the_errors_in_traffic(real_data):
    log = real_data / "logs/lyft_early"
    source, truth = read_cloud(log / "scans/000058.laz").points, np.load(log / "truth/000058.npz")
    result, ego = estimate(source, log / "scans/000059.laz", dt=0.2), truth["ego_motion"]
    true_flow = source @ ego[:3, :3].T + ego[:3, 3] - source + truth["residual_flow"]
    rows = truth["valid"] & ~truth["ground"] & (result.object_id >= 0)
    assert spearmanr(result.confidence[rows], np.linalg.norm(result.flow - true_flow, axis=1)[rows])[0] < -0.4


def test_indoors_the_floor_is_the_ground_and_a_slow_walker_moves(real_data):
    files, stream = sorted((real_data / "unlabelled/indoor_people").iterdir()), Stream()
    result, points = [stream.push(file) for file in files][-1], read_cloud(files[-2]).points
    assert result.ground.sum() > 50 and points[result.ground, 2].max() < 0
    walker = np.hypot(*(points[:, :2] - (-1.7, -1.1)).T) < 0.7
    velocity = np.median(result.velocity[walker & (points[:, 2] < 1.5)], axis=0)
    assert np.linalg.norm(velocity[:2] - (0, -0.28)) < 0.2  # By its centroid over the six sweeps.
    assert result.moving[~walker].mean() < 0.005


@pytest.mark.parametrize(
    "name",
    ["depth_camera", "rosette_six_lines", "walkers_at_20_hz", "walkers_along_a_wall", "keyframes_at_2_hz"],
)
def test_other_sensors(real_data, name):
    case = np.load(real_data / f"hard/{name}.npz")
    result = estimate(case["source"], case["target"], dt=float(case["dt"]))
    own = np.linalg.norm(case["residual_flow"], axis=1)
    moves = (own > 0) & ~case["ground"]
    assert error(result.residual_flow[moves], case["residual_flow"][moves]) < own[moves].mean() / 3
    assert not result.poor_fit and result.moving[own == 0].mean() < 0.01
    assert result.ground[case["ground"]].mean() > 0.8
