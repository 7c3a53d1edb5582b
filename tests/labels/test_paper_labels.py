from dataclasses import replace

import jax
import numpy as np
import pytest
from ott.geometry.geometry import Geometry
from ott.problems.linear.linear_problem import LinearProblem
from scipy.spatial.distance import cdist

from spflow_jax import SpflowError, pseudo_labels
from spflow_jax.data.synthetic import make_scene
from spflow_jax.labels.config import RECIPES, DensifyConfig, TransportConfig, WalkConfig
from spflow_jax.labels.generator import label_batch
from spflow_jax.labels.pairs import plga_flow
from spflow_jax.labels.random_walk import random_walk
from spflow_jax.labels.transport import DampedSinkhorn, match
from spflow_jax.types import Cloud

EXTRAS = ("source_normals", "target_normals", "source_colors", "target_colors")


def squared(a, b):
    return cdist(a, b, "sqeuclidean")


def oracle_plan(kernel):
    n, m = kernel.shape
    a = np.full(n, 1 / n)
    for _ in range(4):
        b = 1 / m / (kernel.T @ a + 1e-8)
        a = 1 / n / (kernel @ b + 1e-8)
    return a[:, None] * kernel * b


def oracle_walk(points, raw, known, steps, smoothing=0.8):
    weights = np.exp(-squared(points, points) / 0.8) * known * (1 - np.eye(len(points)))
    walk = weights / (weights.sum(axis=1, keepdims=True) + 1e-8)
    if steps == "infinite":
        solved = np.linalg.solve(np.eye(len(points)) - smoothing * walk, (1 - smoothing) * raw)
        return np.where(known[:, None], solved, walk @ solved)
    labels = raw
    for _ in range(steps):
        labels = np.where(known[:, None], smoothing * walk @ labels + (1 - smoothing) * raw, walk @ labels)
    return labels


def oracle_labels(pair, recipe, seeds):
    seed = {name: array[:seeds].astype(float) for name, array in pair.items()}
    warped = seed["source"] + seed["flow"]
    cost = (
        2
        - np.exp(-squared(warped, seed["target"]) / 3)
        - abs(seed["source_normals"] @ seed["target_normals"].T)
    )
    if recipe == "kitti_r":
        cost += 1 - np.exp(-squared(seed["source_colors"], seed["target_colors"]) / 0.12)
    partner = seed["target"][oracle_plan(np.exp(-cost / 0.03)).argmax(axis=1)]
    known = ((warped - partner) ** 2).sum(axis=1) < 12
    assert 0.5 < known.mean() < 1
    labels = oracle_walk(seed["source"], partner - seed["source"], known, RECIPES[recipe].walk.steps)
    if len(pair["source"]) <= seeds:
        return labels
    dense = []
    for reach in squared(pair["source"], seed["source"]):
        twins, weight = reach < 5e-4, np.exp(-reach / 0.8) * known
        dense.append(labels[twins].mean(axis=0) if twins.any() else weight @ labels / (weight.sum() + 1e-7))
    return np.array(dense)


def random_pair(seed, n=300, m=260):
    rng = np.random.default_rng(seed)
    pair = {"flow": rng.normal(0, 0.2, (n, 3))}
    for side, size in (("source", n), ("target", m)):
        normals = rng.normal(size=(size, 3))
        pair[side] = rng.uniform(-2, 2, (size, 3))
        pair[f"{side}_normals"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        pair[f"{side}_colors"] = rng.random((size, 3))
    pair["flow"][:10] += 6  # Too far from any target to be labelled.
    pair["source"][20] = pair["source"][-1] = pair["source"][3] + 0.005  # Twins of an unlabelled seed.
    return {name: array.astype(np.float32) for name, array in pair.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("recipe", "seeds"), [("ft3d_s", 200), ("kitti_r", 2048)])
def test_labels_agree_with_numpy(recipe, seeds, seed):
    pair, config = random_pair(seed), replace(RECIPES[recipe], densify=DensifyConfig(seeds=seeds))
    np.testing.assert_allclose(
        pseudo_labels(**pair, recipe=config), oracle_labels(pair, recipe, seeds), atol=5e-4
    )


@pytest.mark.parametrize("costs", [(0, 0.3), (0, 2), (0.5, 3)])
def test_sinkhorn_is_damped_and_runs_four_rounds(costs):
    cost = np.random.default_rng(0).uniform(*costs, (48, 40))
    solution = DampedSinkhorn(4, 1e-8)(LinearProblem(Geometry(jax.numpy.asarray(cost), epsilon=0.03)))
    expected = oracle_plan(np.exp(-cost / 0.03))
    np.testing.assert_allclose(solution.matrix, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("epsilon", [0.01, 0.003])
def test_matches_are_right_where_float32_underflows(epsilon):
    pair = random_pair(0)
    source, target = (Cloud(pair[side], pair[f"{side}_normals"]) for side in ("source", "target"))
    cost = 2 - np.exp(-squared(source.points, target.points) / 3) - abs(source.normals @ target.normals.T)
    config = replace(RECIPES["ft3d_s"], transport=TransportConfig(epsilon=epsilon))
    found = jax.jit(match, static_argnums=2)(source, target, config)
    np.testing.assert_array_equal(found.partner, oracle_plan(np.exp(-cost / epsilon)).argmax(axis=1))


@pytest.mark.parametrize("recipe", ["ft3d_s", "improved"])
def test_traced_labels_are_the_eager_ones_and_pass_no_gradient(recipe):
    config = replace(RECIPES[recipe], densify=DensifyConfig(seeds=200))
    pairs = [make_scene(seed, "shapes", 300) for seed in range(2)]
    clouds = [
        np.stack(each) for each in zip(*((a.points, b.points, flow) for a, b, flow in pairs), strict=True)
    ]

    def total(*arrays):
        labels = jax.vmap(lambda *pair: pseudo_labels(*pair, recipe=config))(*arrays)
        return labels.sum(), labels

    gradients, traced = jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))(*clouds)
    eager = [pseudo_labels(*pair, recipe=config) for pair in zip(*clouds, strict=True)]
    np.testing.assert_allclose(traced, eager, atol=1e-3)
    assert not np.any(gradients)


@pytest.mark.parametrize("smoothing", [0.3, 0.8, 0.97])
def test_the_infinite_walk_solves_its_system_at_any_smoothing(smoothing):
    rng = np.random.default_rng(1)
    points, raw = rng.normal(size=(2, 120, 3)).astype(np.float32)
    known = rng.random(120) < 0.7
    labels = random_walk(points, raw, known, WalkConfig("infinite", smoothing=smoothing))
    np.testing.assert_allclose(labels, oracle_walk(points, raw, known, "infinite", smoothing), atol=3e-4)


@pytest.mark.parametrize(
    ("name", "recipe"), [("ft3d_s_cold", "ft3d_s"), ("ft3d_s_warped", "ft3d_s"), ("kitti_r", "kitti_r")]
)
def test_parity_with_the_authors(golden, name, recipe):
    stored = dict(np.load(golden / f"labels_{name}.npz"))
    source, target = (
        Cloud(stored[side], stored[f"{side}_normals"], stored.get(f"{side}_colors"))
        for side in ("source", "target")
    )
    batch = jax.tree.map(lambda array: array[None], (source, target, stored["flow"]))
    in_training = jax.jit(label_batch, static_argnums=3)(*batch, RECIPES[recipe])
    np.testing.assert_array_equal(in_training.matches.partner[0], stored["match"])
    np.testing.assert_array_equal(in_training.matches.labelled[0], stored["labelled"])
    extras = {extra: stored.get(extra) for extra in EXTRAS}
    public = pseudo_labels(stored["source"], stored["target"], stored["flow"], recipe, **extras)
    for labels in (in_training.flow[0], public):
        assert np.linalg.norm(labels - stored["labels"], axis=1).max() < 5e-4


def test_labels_are_the_same_at_map_coordinates():
    pair, far = random_pair(0), np.array([4e6, 5e5, 100])
    moved = {**pair, "source": pair["source"] + far, "target": pair["target"] + far}
    np.testing.assert_allclose(pseudo_labels(**moved), pseudo_labels(**pair), atol=1e-5)


def test_plga_follows_a_shift_of_a_cloud_in_scan_order():
    rng = np.random.default_rng(0)
    balls = rng.normal(size=(2, 6, 500, 3))
    balls = 0.5 * balls / np.linalg.norm(balls, axis=-1, keepdims=True) + 6 * np.arange(6)[:, None, None]
    shift = np.array([0.3, 0, 0])
    flow = plga_flow(Cloud(balls[0].reshape(-1, 3)), Cloud(balls[1].reshape(-1, 3) + shift))
    assert np.linalg.norm(flow - shift, axis=1).mean() < 0.1


def test_kitti_r_without_colour_drops_the_term_and_says_so(caplog):
    pair = {name: array for name, array in random_pair(0).items() if "colors" not in name}
    expected = pseudo_labels(**pair, recipe=replace(RECIPES["ft3d_s"], walk=RECIPES["kitti_r"].walk))
    np.testing.assert_array_equal(pseudo_labels(**pair, recipe="kitti_r"), expected)
    assert "drops its colour term" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": "kitti"}, "Did you mean 'kitti_r'"),
        ({"flow": np.zeros((5, 3))}, r"flow has shape \(5, 3\)"),
        ({"target": np.zeros((0, 3))}, "not empty"),
        ({"source": np.full((300, 3), np.nan)}, "not finite"),
        ({"source_colors": np.full((300, 3), 255)}, "Divide 8-bit"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(SpflowError, match=message):
        pseudo_labels(**{**random_pair(0), **change})
