import numpy as np
import pytest
from scipy.spatial.distance import cdist

from spflow_jax.axes import CAMERA, VELODYNE, conversion
from spflow_jax.errors import SpflowError
from spflow_jax.geometry.neighbours import ball_query, nearest
from spflow_jax.geometry.normals import estimate_normals
from spflow_jax.geometry.sampling import farthest_points, random_rows


@pytest.fixture(params=range(5))
def cloud(request):
    rng = np.random.default_rng(request.param)
    return (rng.normal(size=(rng.integers(40, 400), 3)) + rng.uniform(-30, 30, 3)).astype(np.float32)


def test_each_farthest_point_is_farthest_from_those_before(cloud):
    expected = [0]
    for _ in range(29):
        expected.append(cdist(cloud, cloud[expected]).min(axis=1).argmax())
    assert farthest_points(cloud, 30).tolist() == expected


def test_of_equally_far_points_the_first_row_is_picked():
    grid = np.random.default_rng(0).integers(0, (30, 3, 3), (700, 3)).astype(np.float32)
    expected = [0]
    for _ in range(299):  # More than there are distinct points.
        expected.append(cdist(grid, grid[expected]).min(axis=1).argmax())
    assert farthest_points(grid, 300).tolist() == expected


def test_farthest_point_samples_nest(cloud):
    centres = cloud[farthest_points(cloud, 32)]
    assert farthest_points(centres, 8).tolist() == list(range(8))


def test_a_ball_holds_the_first_rows_inside_and_repeats_the_first(cloud):
    for found, gaps in zip(ball_query(cloud[:20], cloud, 0.7, 6), cdist(cloud[:20], cloud), strict=True):
        inside = np.flatnonzero(gaps < 0.7)[:6].tolist()
        assert found.tolist() == inside + inside[:1] * (6 - len(inside))


def test_nearest_agrees_with_sorting_all_distances(cloud):
    queries = cloud[:15] + 0.1
    np.testing.assert_array_equal(nearest(queries, cloud, 5), cdist(queries, cloud).argsort(axis=1)[:, :5])


def test_nearest_repeats_when_points_run_out():
    assert nearest(np.array([[0.9, 0, 0]]), np.array([[0.0, 0, 0], [1, 0, 0]]), 4).tolist() == [[1, 0, 1, 1]]


@pytest.mark.parametrize("radius", [np.inf, 1.5])
def test_normals_are_the_least_singular_vectors(cloud, radius):
    normals = estimate_normals(cloud, 12, radius)
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-6)
    for normal, gaps in zip(normals, cdist(cloud, cloud), strict=True):
        rows = [row for row in gaps.argsort()[:12] if gaps[row] < radius]
        if len(rows) >= 4:
            patch = cloud[rows].astype(float)
            assert abs(np.linalg.svd(patch - patch.mean(axis=0))[2][-1] @ normal) > 1 - 1e-6


def test_random_rows_keep_every_row_of_a_short_cloud():
    rng = np.random.default_rng(0)
    assert sorted(random_rows(5, 9, rng)[:5]) == list(range(5))
    assert len(set(random_rows(50, 20, rng))) == 20


def test_axes_convert_by_direction():
    forward_left_up = np.array([1.0, 2, 3])
    assert (forward_left_up @ conversion(VELODYNE, CAMERA)).tolist() == [2, 3, 1]
    assert (forward_left_up @ conversion(VELODYNE, "RDF")).tolist() == [-2, -3, 1]
    with pytest.raises(SpflowError, match="not a frame"):
        conversion("fbu", CAMERA)
