import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from spflow_jax import pseudo_labels
from spflow_jax.data.synthetic import make_scene, render_scene
from spflow_jax.evaluation.scoring import protocol_samples
from spflow_jax.geometry.normals import estimate_normals
from spflow_jax.labels.config import RECIPES
from spflow_jax.labels.pairs import _label_pair, label_clouds
from spflow_jax.labels.segments import group_points
from spflow_jax.labels.transport import match_cheapest
from spflow_jax.types import Cloud
from tfds_builders import DatasetConfig, load

CONFIG = RECIPES["improved"]


def error(flow, truth):
    return np.linalg.norm(flow - truth, axis=1).mean()


def label(source, target, flow):
    clouds = (Cloud(points, estimate_normals(points)) for points in (source, target))
    return _label_pair(*clouds, np.float32(flow), CONFIG)


@pytest.mark.parametrize("share", [0.7, 1.0])
def test_rigid_labels_are_nearer_the_truth_than_the_walks(share):
    errors = []
    for seed in range(4):
        source, target, truth = render_scene(seed, "shapes").pair
        labels = (
            pseudo_labels(source.points, target.points, share * truth, r) for r in ("improved", "ft3d_s")
        )
        errors.append([error(each, truth) for each in labels])
    rigid, walk = np.mean(errors, axis=0)
    assert rigid < 0.7 * walk


def test_a_static_scene_gets_one_motion():
    source, target, truth = render_scene(2, "street", still=True).pair
    noisy = truth + np.random.default_rng(0).normal(0, 0.05, truth.shape)
    moved = source.points + pseudo_labels(source.points, target.points, noisy, "improved")
    start, end = source.points - source.points.mean(axis=0), moved - moved.mean(axis=0)
    misfit = np.linalg.norm(Rotation.align_vectors(end, start)[0].apply(start) - end, axis=1)
    assert np.median(misfit) < 0.01 and error(moved - source.points, truth) < 0.05


def test_points_whose_partner_left_the_view_get_no_loss():
    shares = []
    for seed in range(8):  # In one scene, chance decides whether an object at the edge is dragged into view.
        source, target, truth = render_scene(seed, "shapes", 4096).pair
        edge = np.median(target.points[:, 1])
        seen = np.resize(target.points[target.points[:, 1] < edge], target.points.shape)
        weight, side = (
            np.asarray(label(source.points, seen, truth).weight),
            (source.points + truth)[:, 1] - edge,
        )
        shares.append((weight[side > 1.5].mean(), weight[side < -0.5].mean()))
    outside, inside = np.mean(shares, axis=0)
    assert outside < 0.02 and inside > 0.8


def test_repeated_points_give_finite_labels():
    points = np.ones((4096, 3), np.float32)
    np.testing.assert_allclose(label(points, points, 0 * points).flow, 0, atol=1e-3)


@pytest.mark.parametrize(("share", "most"), [(1, 0.04), (0, 0.30)])
def test_label_error_on_flying_things(real_data, share, most):
    dataset = load(DatasetConfig("ft3d_s", str(real_data / "ft3d_s")))
    pairs = [next(protocol_samples(pair, dataset.protocol, index)) for index, pair in enumerate(dataset)]
    assert (
        np.mean([error(label_clouds(*pair[:2], share * pair.flow, CONFIG), pair.flow) for pair in pairs])
        <= most
    )


def test_segments_are_the_connected_objects_and_strays_join_the_nearest():
    rng = np.random.default_rng(0)
    wires = [
        np.outer(np.arange(size) * 0.1, (1, 0, 0)) + np.array([0, y, 0])
        for size, y in ((300, 0), (90, 2), (10, 9))
    ]
    points, order = np.concatenate([*wires, [(0, 14, 0)]]), rng.permutation(401)
    scene, segments, pieces = np.asarray(
        jax.jit(group_points, static_argnums=1)(points[order], CONFIG.rigid)
    ).T
    np.testing.assert_array_equal(segments, np.repeat([1, 2, 3], (300, 90, 11))[order])
    assert not scene.any() and len(set(pieces)) == len(set(zip(pieces, segments, strict=True))) == 80


def test_a_point_is_its_own_cheapest_partner():
    points = make_scene(0, "shapes", 333).source.points
    cloud = Cloud(points, np.tile(np.float32([0, 0, 1]), (len(points), 1)))
    assert match_cheapest(cloud, cloud, CONFIG).partner.tolist() == list(range(len(points)))


def test_matching_in_blocks_finds_the_cheapest_partners():
    clouds = make_scene(0, "shapes", 333)[:2]
    source, target = (Cloud(cloud.points, estimate_normals(cloud.points)) for cloud in clouds)
    costs = -np.exp(cdist(source.points, target.points, "sqeuclidean") / -3) - abs(
        source.normals @ target.normals.T
    )
    partner = np.asarray(match_cheapest(source, target, CONFIG).partner)
    np.testing.assert_allclose(costs[np.arange(len(costs)), partner], costs.min(axis=1), atol=1e-5)
