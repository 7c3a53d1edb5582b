from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from spflow_jax.geometry.alignment import eliminate
from spflow_jax.geometry.cuts import expand_label
from spflow_jax.geometry.kdtree import build_tree, query_tree, rows_around
from spflow_jax.geometry.packets import nearest_one, nearest_ten
from spflow_jax.geometry.rigid import RigidTransform, fit_rigid, fit_rigid_robustly, principal_frame
from spflow_jax.geometry.segments import components, link_pairs, members
from spflow_jax.geometry.threads import map_together, together
from spflow_jax.geometry.voxels import draw, voxel_downsample, voxel_ids


@pytest.fixture(params=range(6))
def rng(request):
    return np.random.default_rng(request.param)


def link_rows(neighbours, lengths):
    count, k = neighbours.shape
    return link_pairs(count, np.repeat(np.arange(count), k), neighbours.ravel(), lengths.ravel())


def random_motion(rng):
    return RigidTransform.of(Rotation.random(rng=rng).as_matrix(), rng.normal(0, 5, 3))


def test_the_tree_finds_what_scipys_finds(rng):
    points, queries = rng.normal(size=(rng.integers(1, 900), 3)), rng.normal(size=(200, 3))
    for k, radius in ((1, np.inf), (7, 0.5), (20, np.inf)):
        expected = KDTree(points).query(queries, range(1, k + 1), distance_upper_bound=radius)[1]
        np.testing.assert_array_equal(query_tree(build_tree(points), queries, k, radius), expected)


@pytest.mark.parametrize("size", [0.3, 10.0])  # Packets that walk together, and scattered ones.
def test_packets_find_what_scipys_tree_finds(rng, size):
    points, queries = (rng.normal(0, size, (rng.integers(1, 900), 3)) for _ in range(2))
    for search, k in ((nearest_one, 1), (nearest_ten, 10)):
        expected = KDTree(points).query(queries, range(1, k + 1), distance_upper_bound=size / 2)[1]
        np.testing.assert_array_equal(search(build_tree(points), queries, size / 2), expected)


@pytest.mark.parametrize("size", [1e-5, 0.3, 5.0])
def test_voxels_are_the_distinct_cells_of_the_grid(rng, size):
    points = rng.uniform(-10, 10, (400, 3))[rng.integers(0, 400, 2000)]
    found, expected = (
        voxel_ids(points, size),
        np.unique(np.round(points / size), axis=0, return_inverse=True)[1],
    )
    assert len(set(zip(found, expected, strict=True))) == found.max() + 1 == expected.max() + 1


def test_the_tree_takes_repeated_points(rng):
    points, queries = rng.integers(0, 3, (500, 3)).astype(float), rng.normal(size=(50, 3))
    rows = query_tree(build_tree(points), queries, 30, np.inf)
    gaps = np.linalg.norm(points[rows] - queries[:, None], axis=2)
    np.testing.assert_allclose(gaps, KDTree(points).query(queries, 30)[0])


def test_rows_around_are_those_in_the_grown_box(rng):
    points, few = rng.normal(size=(700, 3)), rng.normal(0, 0.4, (3, 3))
    inside = ((points >= few.min(0) - 0.3) & (points <= few.max(0) + 0.3)).all(axis=1)
    assert sorted(rows_around(build_tree(points), few, 0.3)) == np.flatnonzero(inside).tolist()


def test_the_cut_is_the_best_of_all_choices(rng):
    count, label = 14, 2
    neighbours = (np.arange(count)[:, None] + rng.integers(1, count, (count, 2))) % count
    strengths, labels = rng.uniform(0, 0.6, neighbours.shape), rng.integers(0, 3, count)
    rows = np.flatnonzero(labels != label)[1:]
    gains, graph = rng.normal(size=len(rows)), link_rows(neighbours, strengths)

    def energy(taken):
        after = labels.copy()
        after[rows[taken]] = label
        return strengths[after[:, None] != after[neighbours]].sum() - gains[taken].sum()

    found = expand_label(graph, graph.lengths, labels, label, rows, gains)
    best = min(energy(np.array(choice)) for choice in product((False, True), repeat=len(rows)))
    assert energy(found) == pytest.approx(best)


def test_components_are_those_of_scipy(rng):
    points, kinds = rng.uniform(0, 6, (300, 3)), rng.integers(-1, 2, 300)
    lengths, neighbours = KDTree(points).query(points, 6)
    found = components(link_rows(neighbours, lengths), kinds, np.full(300, 0.9))
    first, slot = np.nonzero((lengths <= 0.9) & (kinds[neighbours] == kinds[:, None]))
    links = csr_array((np.ones(len(first)), (first, neighbours[first, slot])), (300, 300))
    expected = np.where(kinds < 0, -1, connected_components(links, directed=False)[1])
    assert sorted(map(tuple, members(found))) == sorted(map(tuple, members(expected)))


def test_a_rigid_fit_is_that_of_scipy(rng):
    source, weights = rng.normal(0, 3, (50, 3)) + 1e4, rng.random(50)
    target = random_motion(rng).apply(source) + rng.normal(0, 0.5, (50, 3))
    start, end = (np.average(cloud, 0, weights) for cloud in (source, target))
    expected = Rotation.align_vectors(target - end, source - start, weights)[0]
    motion = fit_rigid(source, target, weights)
    np.testing.assert_allclose(motion.rotation, expected.as_matrix(), atol=1e-7)
    np.testing.assert_allclose(motion.apply(start), end, atol=1e-7)


def test_a_rigid_fit_never_mirrors_and_leaves_a_line_unturned(rng):
    cloud = rng.normal(size=(30, 3))
    assert np.linalg.det(fit_rigid(cloud, cloud * [1, 1, -1]).rotation) == pytest.approx(1)
    line = np.outer(rng.normal(size=9), rng.normal(size=3))
    np.testing.assert_allclose(fit_rigid(line, line + 2).rotation, np.eye(3), atol=1e-5)


def test_a_robust_fit_ignores_a_third_that_moves_otherwise(rng):
    source, motion = rng.normal(0, 5, (300, 3)), random_motion(rng)
    target = motion.apply(source)
    target[:100] += rng.normal(0, 1, 3) + 1
    np.testing.assert_allclose(fit_rigid_robustly(source, target).matrix, motion.matrix, atol=1e-4)


def test_motions_compose_and_invert(rng):
    first, second, points = random_motion(rng), random_motion(rng), rng.normal(size=(5, 3))
    np.testing.assert_allclose((second @ first).apply(points), second.apply(first.apply(points)))
    np.testing.assert_allclose(first.inverse().apply(points + first.flow(points)), points, atol=1e-12)


def test_a_cloud_is_thinned_alike_in_any_frame_and_order(rng):
    cloud = rng.exponential((5, 2, 0.5), (2000, 3))
    other = rng.permutation(random_motion(rng).apply(cloud))
    cells, other_cells = (
        voxel_downsample(principal_frame(each).apply(each), 0.5)[0] for each in (cloud, other)
    )
    assert len(cells) < len(cloud)
    np.testing.assert_allclose(cells, other_cells, atol=1e-9)


def test_elimination_solves_as_numpy_does(rng):
    root, right = rng.normal(size=(9, 6)), rng.normal(size=(6, 2))
    system = np.hstack([root.T @ root, right])
    eliminate(system)
    np.testing.assert_allclose(system[:, 6:], np.linalg.solve(root.T @ root, right))


def test_each_row_is_drawn_within_one_of_its_share(rng):
    weights = rng.exponential(size=200) * (rng.random(200) < 0.7)
    rows, counts = draw(weights, 150)
    assert counts.sum() == 150 and weights[rows].all()
    assert np.abs(np.bincount(rows, counts, 200) - 150 * weights / weights.sum()).max() < 1


def test_work_on_two_threads_nests_keeps_its_order_and_raises():
    def depth(left):
        return sum(together(lambda: depth(left - 1), lambda: depth(left - 1))) if left else 1

    assert map_together(depth, range(7)) == [2**left for left in range(7)]
    with pytest.raises(ZeroDivisionError):
        together(int, lambda: 1 / 0)
