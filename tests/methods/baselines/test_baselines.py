import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from pycpd import DeformableRegistration
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_info, threadpool_limits
from trimesh.registration import icp as trimesh_icp

from spflow_jax.data.synthetic import make_scene
from spflow_jax.evaluation.scoring import evaluate
from spflow_jax.methods.baselines import cpd as cpd_module
from spflow_jax.methods.baselines.cpd import CpdConfig, cpd
from spflow_jax.methods.baselines.fgr import FgrConfig, align
from spflow_jax.methods.baselines.fpfh import fpfh
from spflow_jax.methods.baselines.icp import IcpConfig, icp
from spflow_jax.methods.estimation import load_method
from spflow_jax.types import Cloud
from tfds_builders import DatasetConfig, load

BASELINES = ("icp", "fgr", "cpd")


def error(flow, truth):
    return np.linalg.norm(flow - truth, axis=1).mean()


def moved_scene(count, turn=(0.02, -0.01, 0.04), shift=(0.5, -0.4, 0.2)):
    """Two independent samples of one scene, the second moved rigidly, and the true flow."""
    points = make_scene(0, "shapes", 2 * count).source.points.astype(float)
    moved = Rotation.from_rotvec(turn).apply(points) + shift
    return points[:count], moved[count:], (moved - points)[:count]


@pytest.fixture(scope="module")
def open3d():
    return dict(np.load(Path(__file__).with_name("open3d_reference.npz")))


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1000, 0), (1, 5e6)])
def test_a_known_motion_is_recovered_in_any_unit_and_place(name, scale, origin):
    source, target, truth = moved_scene(3000)
    flow = load_method(name)(Cloud(scale * source + origin), Cloud(scale * target + origin))
    assert flow.dtype == np.float32
    assert error(flow / scale, truth) < 0.1 * error(0, truth)


def test_fgr_needs_no_starting_guess():
    source, target, truth = moved_scene(6000, turn=(1, 2, -0.5), shift=(30, 0, 10))
    assert error(load_method("fgr")(Cloud(source), Cloud(target)), truth) < 0.1


def test_cpd_follows_a_bend_that_no_rigid_motion_can():
    source, target, _ = moved_scene(2000, turn=(0, 0, 0), shift=(0, 0, 0))
    bend = lambda points: np.outer(np.sin(points[:, 0] / 5), [0, 0.6, 0.6])  # noqa: E731
    pair = Cloud(source), Cloud(target + bend(target))
    assert error(load_method("cpd")(*pair), bend(source)) < 0.4 * error(
        load_method("icp")(*pair), bend(source)
    )


def test_icp_agrees_with_trimesh():
    source, target, _ = moved_scene(500)
    expected, _, _ = trimesh_icp(
        source, target, threshold=1e-14, max_iterations=100, scale=False, reflection=False
    )
    motion = icp(source, target, IcpConfig(longest_match=np.inf, tolerance=0))
    np.testing.assert_allclose(motion.matrix, expected, atol=1e-6)


def test_fpfh_agrees_with_open3d(open3d):
    features = fpfh(open3d["source"], open3d["normals"], radius=0.8)
    np.testing.assert_allclose(features, open3d["source_features"], atol=1e-3)


def test_fgr_agrees_with_open3d(open3d):
    inputs = [open3d[name] for name in ("source", "target", "source_features", "target_features")]
    np.testing.assert_allclose(align(*inputs, 0.05, FgrConfig()).matrix, open3d["motion"], atol=3e-3)


@pytest.mark.parametrize(("width", "outlier_share", "rounds"), [(2.0, 0.1, 1), (2.0, 0.1, 15), (0.7, 0.3, 8)])
def test_cpd_agrees_with_pycpd(width, outlier_share, rounds):
    source, target, _ = moved_scene(300)
    middle = source.mean(0)
    radius = np.sqrt(((source - middle) ** 2).sum(1).mean())
    source, target = (source - middle) / radius, (target[:270] - middle) / radius
    expected, _ = DeformableRegistration(
        X=target,
        Y=source,
        alpha=2,
        beta=width,
        w=outlier_share,
        sigma2=0.15**2,
        max_iterations=rounds,
        tolerance=0,
    ).register()
    config = CpdConfig(width=width, outlier_share=outlier_share, rounds=rounds, tolerance=0)
    assert error(expected, source) > 0.01
    np.testing.assert_allclose(source + cpd(source, target, config), expected, atol=1e-4)


def test_cpd_holds_no_matrix_of_all_pairs():
    source, target, _ = moved_scene(8192)
    tracemalloc.start()
    cpd(source, target, CpdConfig(rounds=2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8192**2  # Under a byte a pair.


def test_cpd_gives_flow_to_the_rows_that_it_did_not_fit():
    source, target, truth = moved_scene(20_000)
    assert error(cpd(source, target, CpdConfig(most_points=2000)), truth) < 0.15 * error(0, truth)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize(
    "points",
    [np.ones((1, 3)), np.ones((50, 3)), np.eye(3)[:2], np.outer(np.arange(40), [1, 2, 0]), np.eye(3)],
    ids=["single", "repeated", "two", "collinear", "three"],
)
def test_a_degenerate_cloud_that_stays_has_no_flow(name, points):
    cloud = Cloud(points.astype(np.float32))
    np.testing.assert_allclose(load_method(name)(cloud, cloud), np.zeros(points.shape), atol=1e-2)


@pytest.mark.parametrize("name", BASELINES)
def test_zero_flow_is_beaten_on_flying_things(name, real_data):
    rng, errors = np.random.default_rng(0), []
    for folder in sorted((real_data / "ft3d_s" / "train").iterdir())[:4]:
        first, second = (np.load(folder / f"pc{frame}.npy") for frame in (1, 2))
        rows, others = (rng.permutation(len(first))[:2048] for _ in range(2))
        flow = load_method(name)(Cloud(first[rows]), Cloud(second[others]))
        errors.append([error(guess, (second - first)[rows]) for guess in (flow, 0)])
    ours, zero = np.mean(errors, axis=0)
    assert ours < 0.75 * zero


def test_cpd_and_scoring_keep_blas_to_one_thread_and_then_restore_it(monkeypatch):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen, expect, points = [], cpd_module._expect, np.random.default_rng(0).normal(size=(50, 3))
    monkeypatch.setattr(cpd_module, "_expect", lambda *a: seen.append(blas_threads()) or expect(*a))
    dataset = load(DatasetConfig(scenes=1, scene_points=64))
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("this BLAS has no thread pool")
        cpd(points, points + 0.1, CpdConfig(rounds=1))
        evaluate(lambda source, target: seen.append(blas_threads()) or source.points, dataset)
        assert (seen, blas_threads()) == ([{1}, {1}], {2})
