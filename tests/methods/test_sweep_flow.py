"""The shipped SweepFlow, on drives that it did not train on."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from spflow_jax import estimate
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.synthetic import generate_log, make_scene
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.methods.protocol import ScanMethod, SceneMotion
from spflow_jax.methods.sweep_pair import sweep_pair
from spflow_jax.models.checkpoints.network import SHIPPED_SWEEP_WEIGHTS, SHIPPED_WEIGHTS
from spflow_jax.training.distillation import load_dataset


def drive(seed=10_001, rate=10, **options):
    return list(generate_log(seed, 2, rate=rate, beams=48, columns=900, speed=6, **options))


def scores(result, sweep, rows=slice(None), turn=np.eye(3)):  # noqa: B008
    """The error as a share of the movers' own motion, and the IoU of `moving`."""
    points, flow, moving = sweep.cloud.points[rows], sweep.flow[rows], sweep.moving[rows]
    own = flow - RigidTransform(sweep.ego_motion).flow(points)
    error = np.linalg.norm(result.residual_flow @ turn - own, axis=1)
    iou = (result.moving & moving).sum() / (result.moving | moving).sum()
    return error.sum() / np.linalg.norm(own, axis=1).sum(), iou


@pytest.mark.parametrize("rate", [5, 10, 20])
def test_movers_are_found_at_any_rate(rate):
    source, target = drive(rate=rate)
    error, iou = scores(estimate(source.cloud, target.cloud, "network", dt=1 / rate), source)
    assert error < 0.25 and iou > 0.8


def test_a_still_street_has_next_to_no_movers():
    source, target = drive(still=True)
    assert estimate(source.cloud, target.cloud, "network").moving.mean() < 0.001


def test_a_turned_map_frame_without_the_sensors_origin_works_too():
    source, target = drive()
    turn = Rotation.from_euler("xz", (10, 130), degrees=True).as_matrix()
    clouds = (sweep.cloud.points @ turn.T + (4e5, 5e6, 300) for sweep in (source, target))
    error, iou = scores(estimate(*clouds, "network"), source, turn=turn)
    assert error < 0.3 and iou > 0.75


def test_its_checkpoint_works_on_sweeps_whose_ground_was_cut_away():
    source, target = drive()
    clouds = (sweep.cloud.take(~sweep.ground) for sweep in (source, target))
    error, iou = scores(estimate(*clouds, checkpoint=SHIPPED_SWEEP_WEIGHTS), source, ~source.ground)
    assert error < 0.3 and iou > 0.75


@pytest.mark.parametrize(("n", "m"), [(1, 1), (5, 3000), (3000, 5)])
def test_its_checkpoint_takes_any_cloud(n, m):
    rng = np.random.default_rng(0)
    result = estimate(rng.normal(0, 3, (n, 3)), rng.normal(0, 3, (m, 3)), checkpoint=SHIPPED_SWEEP_WEIGHTS)
    assert np.isfinite(result.flow).all()


def test_flying_shapes_go_to_flownet3d():
    source, target, _ = make_scene(0, "shapes", 2048)
    chosen, named = (
        estimate(source, target, "network", path, axes="flu") for path in (None, SHIPPED_WEIGHTS)
    )
    np.testing.assert_array_equal(chosen.flow, named.flow)


def test_things_that_fly_over_a_floor_go_to_flownet3d(real_data):
    dataset = load_dataset(DatasetConfig("ft3d_s", str(real_data / "ft3d_s")), "train")
    rng = np.random.default_rng(0)
    clouds = [cloud.take(rng.permutation(len(cloud.points))[:8192]) for cloud in dataset[2][:2]]
    chosen, named = (estimate(*clouds, "network", path, axes="luf") for path in (None, SHIPPED_WEIGHTS))
    assert chosen.ground.mean() > 0.15
    np.testing.assert_array_equal(chosen.flow, named.flow)


def test_real_traffic_is_found(real_data):
    log = real_data / "logs" / "kitti_0005"
    scans = sorted((log / "scans").iterdir())[4:6]
    result, truth = estimate(*scans, "network"), np.load(log / "truth" / f"{scans[0].stem}.npz")
    own, known = np.linalg.norm(truth["residual_flow"], axis=1), truth["valid"] & ~truth["ground"]
    error = np.linalg.norm(np.nan_to_num(result.residual_flow) - truth["residual_flow"], axis=1)
    assert error[known].sum() < 0.2 * own[known].sum()


def test_only_what_has_moved_misfits_at_rest_in_either_scan():
    source, target = drive()
    pairs = []

    def solve(scans):
        other, dt, ego = scans.witnesses[0]
        pairs.append(sweep_pair(scans.source, other, ego, dt))
        return SceneMotion(ego, np.zeros(scans.source.points.shape))

    estimate(source.cloud, target.cloud, ScanMethod(solve))
    (pair,) = pairs
    frames = pair.level, pair.level @ RigidTransform(source.ego_motion).inverse()
    for sweep, tile, frame in zip((source, target), pair[:2], frames, strict=True):
        real = tile.pillars.counts > 0
        moving = sweep.moving[KDTree(frame.apply(sweep.cloud.points)).query(tile.pillars.points[real])[1]]
        cost, distance = tile.pillars.misfit[real].T
        assert np.median(cost[moving]) > 2 * np.median(cost[~moving])
        assert distance[moving].mean() > distance[~moving].mean()
