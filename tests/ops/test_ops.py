from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from spflow_jax import ops


def cloud(size, seed, share=0.8):
    """Points on a grid, so that distances are exact and many tie, and a mask. A few are not finite."""
    rng = np.random.default_rng(seed)
    points, mask = rng.integers(-12, 12, (size, 3)).astype(np.float32), rng.random(size) < share
    points[3::50], points[7::50, 1] = np.nan, np.inf
    return points, mask, mask & np.isfinite(points).all(axis=1)


def filled(rows, k):
    rows = list(rows[:k])
    return rows + (rows[:1] or [0]) * (k - len(rows))


@pytest.mark.parametrize(("size", "k"), [(1, 3), (45, 64), (700, 1), (9000, 9)])
def test_searches_agree_with_brute_force(size, k):
    queries = np.nan_to_num(cloud(300, 9)[0], posinf=0)
    for seed, share in enumerate((1, 0.7, 0.01, 0)):
        points, mask, valid = cloud(size, seed, share)
        rows, gaps = np.flatnonzero(valid), cdist(queries, points[valid])
        nearest = [filled(rows[own.argsort(kind="stable")], k) for own in gaps]
        np.testing.assert_array_equal(ops.nearest(queries, points, k, mask), nearest)
        for radius in (1, 5):
            balls = [filled(rows[own < radius], k) for own in gaps]
            np.testing.assert_array_equal(ops.ball_query(queries, points, radius, k, mask), balls)


@pytest.mark.parametrize("share", [1, 0.5, 0.05])
def test_sampling_agrees_with_brute_force(share):
    points, mask, valid = cloud(300, 0, share)
    rows, gaps, expected = np.flatnonzero(valid), cdist(points[valid], points[valid]), [0]
    for _ in range(39):
        expected.append(gaps[expected].min(axis=0).argmax())
    np.testing.assert_array_equal(ops.farthest_points(points, 40, mask), rows[expected])


def test_low_precision_inputs_are_measured_in_float32():
    points = jnp.asarray(np.random.default_rng(0).normal(30, 5, (700, 3)), jnp.bfloat16)
    expected = cdist(*[np.asarray(points, float)] * 2).argsort(axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(ops.nearest(points, points, 5), expected)


@pytest.mark.parametrize("search", [partial(ops.nearest, k=8), partial(ops.ball_query, radius=1.0, k=8)])
def test_memory_does_not_grow_with_queries_times_points(search):
    points = jax.ShapeDtypeStruct((200_000, 3), np.float32)
    assert jax.jit(search).lower(points, points).compile().memory_analysis().temp_size_in_bytes < 1e8


def test_normals_agree_with_an_svd_of_each_neighbourhood():
    rng = np.random.default_rng(0)
    points, mask = np.float32(rng.normal(size=(400, 3)) * (1, 1, 0.05) + 100), rng.random(400) < 0.8
    found = np.asarray(ops.estimate_normals(points, 12, 0.5, mask=mask))
    checked = 0
    for normal, gaps in zip(found, cdist(points, points[mask]), strict=True):
        near = points[mask][[row for row in gaps.argsort()[:12] if gaps[row] < 0.5]].astype(float)
        if len(near) > 4:
            assert abs(np.linalg.svd(near - near.mean(axis=0))[2][2] @ normal) > 1 - 1e-4
            checked += 1
    assert checked > 300


@pytest.mark.parametrize("seed", range(3))
def test_rigid_fits_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    source, weights = rng.normal(50, 2, (60, 3)), rng.random((2, 60)) * (np.arange(60) > 0)
    target = Rotation.random(rng=rng).apply(source) + rng.normal(0, 0.3, (60, 3))
    found = ops.fit_rigid(np.where(weights[0, :, None] > 0, source, np.nan), target, weights)
    for matrix, own in zip(np.asarray(found), weights, strict=True):
        start, end = (np.average(points, axis=0, weights=own) for points in (source, target))
        rotation = Rotation.align_vectors(target - end, source - start, own)[0]
        np.testing.assert_allclose(matrix[:3, :3], rotation.as_matrix(), atol=1e-5)
        np.testing.assert_allclose(matrix[:, 3], [*(end - rotation.apply(start)), 1], atol=1e-3)


def test_an_open_rotation_is_the_smallest():
    line = np.outer(np.arange(60.0), (0.3, 0.5, 0.1))
    for weights, shift in ((np.ones(60), 1), (np.arange(60) == 7, 1), (np.zeros(60), 0)):
        matrix = np.asarray(ops.fit_rigid(line, line + 1, np.float32(weights)))
        np.testing.assert_allclose(matrix[:3, :3], np.eye(3), atol=1e-2)
        np.testing.assert_allclose(matrix[:3, :3] @ line[7] + matrix[:3, 3], line[7] + shift, atol=1e-3)


def tilt(points, _):
    normals = ops.estimate_normals(points, 16)
    return (normals * normals[:, 2:]).sum()  # The same for either sign.


@pytest.mark.parametrize("function", [tilt, lambda points, start: ops.fit_rigid(start, points)[:3].sum()])
def test_gradients_are_right_on_a_symmetric_shape(function):
    square = np.float32([(x, y, 0) for x in range(4) for y in range(4)])
    direction = np.random.default_rng(0).normal(size=square.shape).astype(np.float32)
    ahead, behind = jax.vmap(function, (0, None))(
        square + np.multiply.outer((1e-2, -1e-2), direction), square
    )
    slope = (jax.jit(jax.grad(function))(square, square) * direction).sum()
    assert slope == pytest.approx(float(ahead - behind) / 2e-2, rel=1e-2) and abs(slope) > 0.01
