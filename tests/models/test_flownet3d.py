from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from jax.flatten_util import ravel_pytree
from scipy.spatial.distance import cdist
from tiny import tiny_config

from spflow_jax import SpflowError, ops
from spflow_jax.geometry.neighbours import ball_query
from spflow_jax.geometry.sampling import farthest_points
from spflow_jax.losses import Batch
from spflow_jax.models.checkpoints.pytorch import pytorch_name, variables_from_state_dict
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.flownet3d import FlowNet3D
from spflow_jax.models.graph import find_graph_on_host, find_graphs, stack
from spflow_jax.models.layers import Mode, SharedMLP
from spflow_jax.models.protocol import initial_variables
from spflow_jax.training.config_files import load_config
from spflow_jax.training.step import AXIS, batch_gradients
from spflow_jax.types import Cloud


def graphs(sources, targets, config):
    return stack([find_graph_on_host(*pair, config) for pair in zip(sources, targets, strict=True)])


def plain_network(variables, config, source, target, training):
    """The network as the paper states it, in float64: join, map, normalise and pool, in that order."""

    def layers(name, values):
        for layer, own in sorted(variables["params"].get(name, {}).items()):
            values = values @ own["kernel"] + own.get("bias", 0)
            flat, running = values.reshape(-1, values.shape[-1]), variables["batch_stats"][name][layer]
            mean, variance = (
                (flat.mean(0), flat.var(0)) if training else (running["mean"], running["variance"])
            )
            values = np.maximum((values - mean) / np.sqrt(variance + 1e-5) * own["scale"] + own["shift"], 0)
        return values

    def take(table, rows):
        return np.stack([one[index] for one, index in zip(table, rows, strict=True)])

    def near(centres, points, k):
        rows = np.stack([cdist(*pair).argsort(axis=1)[:, :k] for pair in zip(centres, points, strict=True)])
        return rows, take(points, rows) - centres[:, :, None]

    def down(level, points, *features):
        centres = take(points, [farthest_points(cloud, config.centres[level]) for cloud in points])
        ball = config.radii[level], config.ball_sizes[level]
        rows = [ball_query(*pair, *ball) for pair in zip(centres, points, strict=True)]
        joined = np.concatenate(
            [take(points, rows) - centres[:, :, None], *(take(f, rows) for f in features)], -1
        )
        return centres, layers(f"down_{level}", joined).max(axis=2)

    p1, f1 = down(0, source.astype(float))
    (p2, f2), (q2, g2) = down(1, p1, f1), down(1, *down(0, target.astype(float)))
    rows, offsets = near(p2, q2, config.embedding_neighbours)
    own = np.repeat(f2[:, :, None], rows.shape[-1], axis=2)
    motion = layers("embedding", np.concatenate([offsets, take(g2, rows), own], -1)).max(axis=2)
    p3, f3 = down(2, p2, motion)
    above, state = down(3, p3, f3)
    for stage, (centres, *skips) in enumerate([(p3, f3), (p2, f2, motion), (p1, f1)]):
        rows, offsets = near(centres, above, config.upconv_neighbours)
        pooled = layers(f"up_{stage}", np.concatenate([take(state, rows), offsets], -1)).max(axis=2)
        above, state = centres, layers(f"merge_{stage}", np.concatenate([pooled, *skips], -1))
    rows, offsets = near(source.astype(float), p1, 3)
    weights = 1 / np.maximum(np.linalg.norm(offsets, axis=-1, keepdims=True), 1e-10)
    spread = (take(state, rows) * weights).sum(axis=2) / weights.sum(axis=2)
    return (
        layers("head", layers("spread", spread)) @ variables["params"]["kernel"] + variables["params"]["bias"]
    )


@pytest.fixture(scope="module")
def small():
    """Random variables, with negative scales among them, and two pairs."""
    config, rng = tiny_config("model.radii=[1,1.5,2,4]").model, np.random.default_rng(0)

    def draw(path, array):
        return rng.uniform(0.5 if path[-1].key == "variance" else -1, 1, array.shape).astype(np.float32)

    variables = jax.tree.map_with_path(draw, initial_variables(config, 0))
    return config, variables, *rng.normal(size=(2, 2, 80, 3)).astype(np.float32)


@pytest.mark.parametrize("training", [False, True])
def test_the_rearranged_network_is_the_plain_one(small, training):
    config, variables, source, target = small
    apply = jax.jit(lambda *clouds: FlowNet3D(config).apply(variables, *clouds, training, mutable=True)[0])
    expected = plain_network(variables, config, source, target, training)
    assert expected.std(axis=1).min() > 0.01
    np.testing.assert_allclose(apply(source, target), expected, atol=1e-4)


def test_gradients_agree_with_finite_differences_of_the_plain_network(small):
    config, variables, source, target = small
    flat, unravel = ravel_pytree(variables["params"])
    rng = np.random.default_rng(1)

    def loss(params, source, target):
        flow, _ = FlowNet3D(config).apply({**variables, "params": params}, source, target, True, mutable=True)
        return (flow**2).mean()

    def plain_loss(direction, size):
        params = jax.tree.map(
            lambda p, d: p + size * np.array(d, float), variables["params"], unravel(direction)
        )
        return (plain_network({**variables, "params": params}, config, source, target, True) ** 2).mean()

    gradient, *to_points = jax.jit(jax.grad(loss, (0, 1, 2)))(variables["params"], source, target)
    gradient = ravel_pytree(gradient)[0]
    for direction in rng.normal(size=(2, 2, *source.shape)):
        ahead, behind = (
            (
                plain_network(variables, config, *(np.stack([source, target]) + size * direction), True) ** 2
            ).mean()
            for size in (1e-8, -1e-8)
        )
        assert (np.stack(to_points) * direction).sum() == pytest.approx((ahead - behind) / 2e-8, rel=5e-3)
    for direction in rng.normal(size=(4, len(flat))).astype(np.float32):
        slope = (plain_loss(direction, 1e-8) - plain_loss(direction, -1e-8)) / 2e-8
        assert gradient @ direction == pytest.approx(slope, rel=2e-3)


def test_what_is_pooled_is_computed_once():
    """The gradient goes to the rows that equal the maximum, which a second computation might miss."""
    mlp, points = SharedMLP((4,)), jnp.ones((1, 5, 2, 3))
    given = Mode(False, None, "float32"), 3, lambda kernel: jnp.sin(points @ kernel), True
    variables = jax.eval_shape(lambda: mlp.init(jax.random.key(0), *given))
    assert str(jax.make_jaxpr(jax.grad(lambda v: mlp.apply(v, *given).sum()))(variables)).count(" sin ") == 1


def test_bfloat16_layers_stay_near_float32(small):
    config, variables, source, target = small
    exact, rough = (
        jax.jit(FlowNet3D(replace(config, precision=precision)).apply)(
            variables, source, target, inputs=graphs(source, target, config)
        )
        for precision in ("float32", "bfloat16")
    )
    assert rough.dtype == np.float32
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)


@pytest.mark.parametrize("sizes", [(200, 150), (20, 90)])
def test_the_pure_searches_are_the_hosts(sizes):
    config, rng = (
        tiny_config("model.nearest_offsets=true", "model.radii=[1,1.5,2,4]").model,
        np.random.default_rng(0),
    )
    source, target = (rng.normal(size=(2, size, 3)).astype(np.float32) for size in sizes)
    found, expected = find_graphs(source, target, config), graphs(source, target, config)
    if sizes[0] < config.centres[0]:  # Row 0 fills up the centres, and its copies tie.
        found, expected = (graph._replace(upconv=(), propagation=None) for graph in (found, expected))
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_init_and_apply_are_as_flax_users_expect(small):
    config, _, source, target = small
    model = FlowNet3D(config, axis_name="devices")
    variables = jax.jit(model.init, static_argnames="training")(
        jax.random.key(0), source, target, training=True
    )
    drawn = initial_variables(config, 0)
    jax.tree.map(np.testing.assert_array_equal, variables["batch_stats"], drawn["batch_stats"])
    for path, array in flatten_dict(variables["params"]).items():
        if path[-1] == "kernel":
            assert 0.7 < abs(array).max() * len(array) ** 0.5 <= 1, path
    singly = jax.jit(jax.vmap(lambda a, b: model.apply(variables, a[None], b[None, :50])[0]))(source, target)
    np.testing.assert_allclose(singly, jax.jit(model.apply)(variables, source, target[:, :50]), atol=1e-5)
    with pytest.raises(SpflowError, match="batch, n, 3"):
        model.apply(variables, source[0], target[0])


def test_the_published_size_and_starting_weights():
    params = initial_variables(ModelConfig(), 0)["params"]
    assert sum(array.size for array in jax.tree.leaves(params)) == 1_229_731
    assert abs(params["embedding"]["layer0"]["kernel"]).max() == pytest.approx(259**-0.5, rel=1e-3)
    assert (params["head"]["layer0"]["scale"] == 1).all()


def test_parity_with_the_authors(golden):
    run, config = (
        dict(np.load(golden / "flownet3d_run.npz")),
        load_config("kitti_r", ["loss.kind=supervised"]),
    )
    variables = variables_from_state_dict(np.load(golden / "flownet3d_weights.npz"))
    graph = graphs(run["source"], run["target"], config.model)
    for cloud, centres, ball in zip(run["source"], run["level1_centres"], run["level1_ball"], strict=True):
        for sample, query in ((farthest_points, ball_query), (ops.farthest_points, ops.ball_query)):
            np.testing.assert_array_equal(sample(cloud, 1024), centres)
            np.testing.assert_array_equal(query(cloud[centres], cloud, 0.5, 16), ball)
    jax.tree.map(
        np.testing.assert_array_equal, find_graphs(run["source"], run["target"], config.model), graph
    )
    for training, name in ((False, "flow_eval"), (True, "flow_train")):
        apply = jax.jit(partial(FlowNet3D().apply, training=training, mutable="batch_stats"))
        flow, _ = apply(variables, run["source"], run["target"])
        assert abs(flow - run[name]).max() < 1e-4

    # The trainer's own loss, with one pair on each device if there are two.
    def on_device(batch):
        gradients, after, metrics = batch_gradients(variables, batch, config, False)
        return jax.lax.pmean((gradients, (after["batch_stats"], metrics)), AXIS)

    batch = Batch(Cloud(run["source"]), Cloud(run["target"]), run["labels"])
    gradients, (stats, metrics) = jax.pmap(on_device, AXIS, out_axes=None)(
        jax.tree.map(lambda a: a.reshape(min(jax.device_count(), 2), -1, *a.shape[1:]), batch)
    )
    assert metrics["loss"] == pytest.approx(run["loss"], abs=1e-5)
    for path, value in flatten_dict({"batch_stats": stats}).items():
        assert abs(value - run[f"after/{pytorch_name(path)}"]).max() < 1e-5, path
    whole = 0
    for path, value in flatten_dict({"params": gradients}).items():
        name, norm = pytorch_name(path), np.linalg.norm(value)
        if name in ("sa4.mlp_bns.2.bias", "fp.mlp_convs.0.bias", "fp.mlp_convs.1.bias"):
            assert norm < 1e-6, name
        else:
            assert norm == pytest.approx(run[f"grad_norm/{name}"], rel=0.01), name
        if f"grad/{name}" in run:
            assert np.linalg.norm(value - run[f"grad/{name}"].squeeze().T) < 0.01 * norm, name
            whole += 1
    assert whole == 3
