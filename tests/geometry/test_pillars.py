import numpy as np
import pytest
from scipy.spatial import KDTree

from spflow_jax.geometry.pillars import SOURCE_PILLARS, STOREY, WIDTH, cover, make_pillars, partition

NO_GROUND = np.zeros((0, 3))


@pytest.fixture(scope="module")
def scattered():
    rng = np.random.default_rng(0)
    points = rng.uniform((-6, -6, 0), (6, 6, 4), (6000, 3))
    evidence = rng.random((len(points), 5))
    return points, evidence, *make_pillars(points, points[:, 2], evidence, NO_GROUND, 8)


def test_each_point_counts_once_for_the_nearest_sample_of_its_own_pillar(scattered):
    points, evidence, pillars, rows, sample_of = scattered
    cells = np.column_stack([points[:, :2] // WIDTH, points[:, 2] > STOREY])
    np.testing.assert_array_equal(cells[rows.ravel()[sample_of]], cells)
    gaps = np.linalg.norm(points[rows[sample_of // 8]] - points[:, None], axis=-1)
    np.testing.assert_allclose(gaps[np.arange(len(points)), sample_of % 8], gaps.min(axis=1))
    totals = np.einsum("ps,psk->k", pillars.counts, np.dstack([pillars.sight, pillars.misfit]))
    np.testing.assert_allclose(totals, evidence.sum(axis=0), rtol=1e-4)
    centroids = [points[sample_of // 8 == pillar, :2].mean(axis=0) for pillar in range(len(rows))]
    np.testing.assert_allclose(pillars.places + pillars.centroids, centroids, atol=1e-5)


def test_a_dense_patch_does_not_take_the_samples_of_a_sparse_one():
    rng = np.random.default_rng(0)
    sparse = np.array([[0.3, 0.3, height] for height in (0.8, 1.2, 1.6, 2.0)])
    points = np.vstack([rng.normal(0.3, 0.03, (2000, 3)), sparse])
    pillars, _, _ = make_pillars(points, points[:, 2], np.zeros((len(points), 5)), NO_GROUND, 8)
    assert KDTree(pillars.points[0]).query(sparse)[0].max() < 1e-6


def test_a_walls_normal_and_the_slope_of_the_ground_beside_it():
    rng = np.random.default_rng(0)
    ground = rng.uniform(-9, 9, (4000, 3))
    ground[:, 2] = ground[:, :2] @ (0.08, -0.03)
    wall = rng.uniform((1, -3, 0.3), (1, 3, 2), (3000, 3))
    pillars, _, _ = make_pillars(wall, wall[:, 2], np.zeros((len(wall), 5)), ground, 8)
    assert np.abs(pillars.normals[pillars.counts > 0][:, 0]).min() > 0.99
    np.testing.assert_allclose(pillars.slopes - (0.08, -0.03), 0, atol=0.01)


def test_tiles_hold_every_pillar_away_from_their_rim(scattered):
    pillars = scattered[2]
    best = np.zeros(len(pillars.counts))
    for rows, _, centrality in (tiles := cover(pillars, pillars, np.arange(len(best)))):
        best[rows] = np.maximum(best[rows], centrality)
    assert best.min() > 0.3
    assert len(tiles) < 4 * len(best) / SOURCE_PILLARS


def test_a_tile_holds_the_pillars_that_a_kd_tree_finds_nearest(scattered):
    pillars = scattered[2]
    (tile,) = cover(pillars, pillars, np.array([17]))
    for rows in (tile.source, tile.target):
        expected = KDTree(pillars.places).query(pillars.places[17], len(rows))[1]
        np.testing.assert_array_equal(rows, expected)


def test_a_partition_holds_each_pillar_once_in_the_fewest_tiles_with_its_partners(scattered):
    pillars = scattered[2]
    tiles, count = partition(pillars, pillars), len(pillars.counts)
    np.testing.assert_array_equal(np.sort(np.concatenate([tile.source for tile in tiles])), np.arange(count))
    assert len(tiles) == -(-count // SOURCE_PILLARS)
    assert all(set(tile.source) < set(tile.target) for tile in tiles)
