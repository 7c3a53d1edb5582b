from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from jax.flatten_util import ravel_pytree
from scipy.spatial.distance import cdist
from tiny import tiny_config

from spflow_jax.geometry.neighbours import ball_query
from spflow_jax.geometry.sampling import farthest_points
from spflow_jax.models.checkpoints.pytorch import pytorch_name, variables_from_state_dict
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.flownet3d import FlowNet3D, initial_variables
from spflow_jax.models.graph import build_graph, stack
from spflow_jax.training.config_files import load_config
from spflow_jax.training.pipeline import Batch
from spflow_jax.training.step import AXIS, batch_loss
from spflow_jax.types import Cloud


def graphs(sources, targets, config):
    return stack([build_graph(*pair, config) for pair in zip(sources, targets, strict=True)])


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
        rows, offsets = near(centres, above, config.up_neighbours)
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
    apply = jax.jit(
        lambda graph: FlowNet3D(config, training).apply(variables, graph, mutable=["batch_stats"])[0]
    )
    expected = plain_network(variables, config, source, target, training)
    assert expected.std(axis=1).min() > 0.01
    np.testing.assert_allclose(apply(graphs(source, target, config)), expected, atol=1e-4)


def test_gradients_agree_with_finite_differences_of_the_plain_network(small):
    config, variables, source, target = small
    flat, unravel = ravel_pytree(variables["params"])
    graph, rng = graphs(source, target, config), np.random.default_rng(1)

    def loss(params):
        flow, _ = FlowNet3D(config, True).apply(
            {**variables, "params": params}, graph, mutable=["batch_stats"]
        )
        return (flow**2).mean()

    def plain_loss(direction, size):
        params = jax.tree.map(
            lambda p, d: p + size * np.array(d, float), variables["params"], unravel(direction)
        )
        return (plain_network({**variables, "params": params}, config, source, target, True) ** 2).mean()

    gradient = ravel_pytree(jax.jit(jax.grad(loss))(variables["params"]))[0]
    for direction in rng.normal(size=(4, len(flat))).astype(np.float32):
        slope = (plain_loss(direction, 1e-8) - plain_loss(direction, -1e-8)) / 2e-8
        assert gradient @ direction == pytest.approx(slope, rel=2e-3)


def test_bfloat16_layers_stay_near_float32(small):
    config, variables, source, target = small
    exact, rough = (
        jax.jit(FlowNet3D(replace(config, precision=precision)).apply)(
            variables, graphs(source, target, config)
        )
        for precision in ("float32", "bfloat16")
    )
    assert rough.dtype == np.float32
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)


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
        np.testing.assert_array_equal(farthest_points(cloud, 1024), centres)
        np.testing.assert_array_equal(ball_query(cloud[centres], cloud, 0.5, 16), ball)
    for training, name in ((False, "flow_eval"), (True, "flow_train")):
        model = FlowNet3D(training=training)
        flow, _ = jax.jit(model.apply, static_argnames="mutable")(variables, graph, mutable="batch_stats")
        assert abs(flow - run[name]).max() < 1e-4

    # The trainer's own loss, with one pair on each of two devices.
    def on_device(batch):
        gradients, aux = jax.grad(batch_loss, has_aux=True)(variables, batch, config, False)
        return jax.lax.pmean((gradients["params"], aux), AXIS)

    batch = Batch(Cloud(run["source"]), Cloud(run["target"]), graph, run["labels"])
    gradients, (stats, metrics) = jax.pmap(on_device, AXIS, out_axes=None)(
        jax.tree.map(lambda a: a[:, None], batch)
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
