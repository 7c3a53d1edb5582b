"""SweepFlow's layers without weights, against NumPy and SciPy."""

import jax
import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree

from spflow_jax.geometry.pillars import make_pillars
from spflow_jax.models.sweep_flow import matching
from spflow_jax.models.sweep_flow.tile import Tile, TileGeometry


def pillars_of(points, samples, misfit=0):
    evidence = np.tile([0, 0, 0, misfit, misfit], (len(points), 1))
    return make_pillars(points, points[:, 2], evidence, points[:0], samples)[0]


def test_a_chain_of_up_to_sixteen_links_joins_two_pillars():
    places = np.cumsum(np.where(np.arange(40) == 30, 3, 1))
    near = np.abs(places[:, None] - places) <= 1
    np.testing.assert_array_equal(jax.jit(matching.linked)(near), shortest_path(near) <= 16)


def test_votes_peak_at_the_shift_and_only_what_misfits_at_rest_is_new():
    shape = np.random.default_rng(0).uniform((0, 0, 0.3), (1.2, 1.2, 2), (24, 3))
    source, votes = pillars_of(shape, 8), jax.jit(matching.votes)
    for cells in ((8, -5), (0, 0)):
        target = pillars_of(shape + 0.25 * np.array([*cells, 0]), 16, misfit=any(cells))
        hits, new_hits = votes(source, target, 0.25)
        peak = np.asarray(hits).sum(axis=0).argmax()
        assert tuple(matching.SHIFTS[peak]) == cells
        np.testing.assert_array_equal(hits[:, peak], (source.counts > 0).sum(axis=1))
        np.testing.assert_array_equal(new_hits[:, peak], hits[:, peak] * any(cells))


def test_a_peak_lies_between_cells_and_ignores_a_lesser_one():
    odds = np.full(len(matching.SHIFTS), 1e-12)
    for shift, share in (((3, -2), 0.6), ((4, -2), 0.2), ((-9, 5), 0.2)):
        odds[(shift == matching.SHIFTS).all(axis=1)] = share
    peak, certainty = jax.jit(matching.peaks)(np.log(odds)[None])
    np.testing.assert_allclose([*peak[0], certainty[0]], [3.25, -2, 0.8], atol=1e-4)


def test_nearest_samples_are_nearly_always_a_kd_trees():
    rng = np.random.default_rng(0)
    points = rng.uniform((0, 0, 0.3), (5, 5, 2), (3000, 3))
    source, target = pillars_of(points[:1000], 8).points, pillars_of(points[1000:], 16).points
    near = jax.jit(matching.candidates)(source.mean(axis=1), target.mean(axis=1))
    found = target.reshape(-1, 3)[jax.jit(matching.nearest_samples)(source, target, near)]
    expected = KDTree(target.reshape(-1, 3)).query(source)[0]
    assert np.isclose(np.linalg.norm(found - source, axis=-1), expected, atol=1e-4).mean() > 0.97


def test_least_squares_find_each_groups_motion_from_planes_alone_and_on_a_slope():
    rng = np.random.default_rng(0)
    group, slope = np.arange(40) % 2, np.array([0.1, -0.05])
    centres, offsets = rng.uniform(-4, 4, (40, 2)) + 5, rng.uniform(-0.3, 0.3, (40, 8, 2))
    shift, turn = np.array([[1.0, 0.2], [-0.3, 0.5]])[group], np.array([0.03, -0.02])[group]

    def flow(points):
        return shift[:, None] + turn[:, None, None] * points[..., ::-1] * (-1, 1)

    level, normals = flow(centres[:, None] + offsets), rng.normal(size=(40, 8, 3))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    goals = np.dstack([level, level @ slope]) + np.cross(normals, rng.normal(size=normals.shape))
    motions, _ = jax.jit(matching.fit_motions)(
        *((group[:, None] == group) * 1.0, offsets, centres),
        *(goals, normals, np.tile(slope, (40, 1)), np.tile([1.0, 0], (40, 8, 1))),
        *(np.zeros((40, 2)), np.zeros((40, 2))),
    )
    np.testing.assert_allclose(motions[:, :2], flow(centres[:, None])[:, 0], atol=0.01)
    np.testing.assert_allclose(motions[:, 2], turn, atol=0.002)


def test_drift_is_each_groups_shift_of_centroid_whatever_its_first_guess():
    rng = np.random.default_rng(0)
    before, after = (rng.normal((0, 0, 1), (0.12, 0.12, 0.3), (2, 300, 3)) for _ in range(2))
    before[1] += (3, 1, 0)
    after += np.array([[0.14, 0, 0], [3, 0.2, 0]])[:, None]
    source, target = (pillars_of(np.vstack(walkers), size) for walkers, size in ((before, 8), (after, 16)))
    group = (source.places[:, 0] > 1.5).astype(int)

    @jax.jit
    def drift(guesses):
        tile = TileGeometry(Tile(source, np.zeros(2), 0.0), Tile(target, np.zeros(2), 0.1))
        return tile.drift(guesses, (group[:, None] == group) * 1.0)[0]

    expected = (after.mean(axis=1) - before.mean(axis=1))[group, :2]
    np.testing.assert_allclose(drift(np.array([[0, 0, 0], [0.1, -0.7, 0]])[group]), expected, atol=0.005)
