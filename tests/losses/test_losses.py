import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from spflow_jax.losses import ChamferConfig, chamfer_loss, cycle_loss, label_loss


def oracle_chamfer(source, target, flow):
    warped = source + flow
    across = cdist(warped, target, "sqeuclidean")
    own, theirs = (cdist(cloud, cloud).argsort(axis=1)[:, 1:10] for cloud in (source, target))
    total = across.min(axis=0).sum() + across.min(axis=1).sum()
    for i in range(len(source)):
        total += np.mean([np.linalg.norm(flow[j] - flow[i]) for j in own[i, :8]])
        five = across[i].argsort()[:5]
        laplacians = [(target[theirs[j]] - target[j]).mean(axis=0) for j in five]
        there = np.average(laplacians, axis=0, weights=1 / (across[i, five] + 1e-8))
        total += 0.3 * (((warped[own[i]] - warped[i]).mean(axis=0) - there) ** 2).sum()
    return total


@pytest.mark.parametrize("seed", range(3))
def test_each_loss_agrees_with_numpy(seed):
    source, target, flow = np.random.default_rng(seed).normal(size=(3, 60, 3)).astype(np.float32)
    np.testing.assert_allclose(label_loss(flow, target), np.linalg.norm(flow - target, axis=1), rtol=1e-5)
    np.testing.assert_allclose(cycle_loss(flow, target), np.linalg.norm(flow + target, axis=1), rtol=1e-5)
    total = jax.jit(chamfer_loss, static_argnums=3)(source, target, flow, ChamferConfig()).sum()
    assert total == pytest.approx(oracle_chamfer(source, target, flow), rel=1e-5)


def test_gradients_are_finite_at_zero_error_and_on_duplicated_points():
    points = np.repeat(np.random.default_rng(0).normal(size=(5, 3)), 12, axis=0).astype(np.float32)

    def total(flow):
        chamfer = chamfer_loss(points, points, flow, ChamferConfig())
        return (chamfer + label_loss(flow, 0 * points) + cycle_loss(0 * points, flow)).sum()

    assert abs(jax.jit(jax.grad(total))(0 * points)).max() < 1e-4


def test_labels_and_the_forward_flow_of_a_cycle_get_no_gradient():
    a, b = np.random.default_rng(0).normal(size=(2, 7, 3))
    assert not jax.grad(lambda labels: label_loss(a, labels).sum())(b).any()
    assert not jax.grad(lambda flow: cycle_loss(flow, b).sum())(a).any()


def test_a_nan_is_not_hidden():
    assert np.isnan(label_loss(np.array([[np.nan, 0, 0]]), np.zeros((1, 3))))
