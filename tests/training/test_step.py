from dataclasses import replace
from itertools import islice

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.spatial.distance import cdist
from tiny import tiny_config

from spflow_jax.data.augmentation import AugmentationConfig, augment
from spflow_jax.models.protocol import initial_variables
from spflow_jax.training.config import OptimizerConfig
from spflow_jax.training.config_files import load_config
from spflow_jax.training.distillation import load_dataset
from spflow_jax.training.pipeline import batches
from spflow_jax.training.state import TrainState, make_optimizer
from spflow_jax.training.step import compile_step, parallel_step
from spflow_jax.types import Cloud, Pair

SGD = optax.sgd(1.0)  # Its update is the gradient itself, which Adam's would rescale.


def first_batches(config, count=1, start=0, **changes):
    dataset = replace(load_dataset(config.data, "train"), **changes)
    return list(islice(batches(dataset, config, dataset.axes, start), count))


def fresh(config):
    variables = initial_variables(config.model, 0)
    return TrainState(variables, SGD.init(variables["params"]))


def update(config, batch, cycle=False):
    state, metrics = compile_step(parallel_step(config, SGD, cycle), fresh(config), batch)(
        fresh(config), batch
    )
    return np.array(ravel_pytree(state.variables)[0] - ravel_pytree(fresh(config).variables)[0]), metrics


@pytest.mark.parametrize("cycle", [False, True])
def test_two_devices_give_the_update_of_one(cycle):
    config = tiny_config()
    (batch,) = first_batches(config)
    assert batch.source.points.shape[:3] == (2, 1, 2)
    two, metrics = update(config, batch, cycle)
    one, alone = update(config, jax.tree.map(lambda a: a.reshape(1, 1, 4, *a.shape[3:]), batch), cycle)
    assert np.linalg.norm(two - one) < 1e-4 * np.linalg.norm(one)
    assert float(metrics["loss"]) == pytest.approx(float(alone["loss"]), rel=1e-5)
    assert ("cycle_loss" in metrics) == cycle


def test_accumulation_averages_the_parts():
    whole, parts = tiny_config("loss.kind=chamfer"), tiny_config("loss.kind=chamfer", "train.accumulate=2")
    (batch,) = first_batches(parts)
    step = parallel_step(whole, SGD)
    each = [step(fresh(whole), jax.tree.map(lambda a, i=i: a[:, i, None], batch))[0] for i in range(2)]
    expected = np.mean([ravel_pytree(state.variables["params"])[0] for state in each], axis=0)
    together, _ = parallel_step(parts, SGD)(fresh(parts), batch)
    np.testing.assert_allclose(ravel_pytree(together.variables["params"])[0], expected, atol=1e-4)


def test_the_step_never_gets_true_flow():
    config = tiny_config()
    with_truth, without = first_batches(config, 3), first_batches(config, 3, has_flow=False)
    assert with_truth[0].labels is None
    jax.tree.map(np.testing.assert_array_equal, with_truth, without)


def test_a_batch_depends_on_the_step_alone():
    run, resumed = first_batches(tiny_config(), 5), first_batches(tiny_config(), 2, start=3)
    jax.tree.map(np.testing.assert_array_equal, run[3:], resumed)
    assert not np.array_equal(run[0].source.points, run[3].source.points)


def test_centring_and_the_training_scale_apply_to_clouds_and_labels():
    (plain,) = first_batches(tiny_config("loss.kind=supervised"))
    (shrunk,) = first_batches(
        tiny_config("loss.kind=supervised", "sampling.centre=true", "sampling.divide_by=1.2")
    )
    mean = plain.source.points.mean(axis=-2, keepdims=True)
    np.testing.assert_allclose(shrunk.target.points * 1.2, plain.target.points - mean, atol=1e-4)
    np.testing.assert_allclose(shrunk.labels * 1.2, plain.labels, atol=1e-5)


def test_searching_on_the_host_gives_the_update_of_the_pure_step():
    hosted, pure = (tiny_config(f"train.host_searches={on_host}") for on_host in ("true", "false"))
    (expected, _), (found, _) = (update(config, *first_batches(config)) for config in (hosted, pure))
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


def test_an_accelerator_gets_a_small_batch():
    config = load_config("ft3d_s", ["data.name=synthetic", "data.scenes=1", "train.host_searches=false"])
    assert sum(array.nbytes for array in jax.tree.leaves(first_batches(config))) < 3.5e6


def test_weight_decay_passes_through_adam():
    optimizer = make_optimizer(OptimizerConfig(), lambda _: 1e-3)
    weight, gradient = np.float32([2.0, -3.0]), np.float32([-1e-4, 0])
    updates, _ = optimizer.update(gradient, optimizer.init(weight), weight)
    np.testing.assert_allclose(updates, [-1e-3, 1e-3], rtol=1e-3)


@pytest.mark.parametrize(("axes", "up"), [("flu", 2), ("luf", 1)])
@pytest.mark.parametrize("seed", range(3))
def test_augmentation_keeps_flow_and_normals_right(axes, up, seed):
    rng = np.random.default_rng(seed)
    points, flow = rng.normal(size=(2, 20, 3))
    pair = Pair(Cloud(points, flow), Cloud(points + flow), flow)
    strong = AugmentationConfig(reverse=1, mirror=0.5, turn=90, zoom=0.3, shift=(2, 1, 1), tilt=(5, 5, 5))
    source, target, moved = augment(pair, axes, strong, rng)
    np.testing.assert_allclose(source.points + moved, target.points, atol=1e-5)
    cosines = cdist(source.points, source.normals, "cosine")
    np.testing.assert_allclose(cosines, cdist(points, flow, "cosine"), atol=1e-5)
    near, _, left = augment(pair, axes, AugmentationConfig(prewarp=1), rng)
    np.testing.assert_allclose(near.points + left, pair.target.points, atol=1e-5)
    assert np.linalg.norm(left) < np.linalg.norm(flow)
    level = augment(pair, axes, AugmentationConfig(mirror=1, turn=90), rng)
    np.testing.assert_allclose(level.source.points[:, up], points[:, up], atol=1e-6)
