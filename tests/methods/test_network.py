import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tiny import tiny_config

from spflow_jax import SpflowError
from spflow_jax.axes import conversion, guess_axes
from spflow_jax.cli import main
from spflow_jax.data.synthetic import make_scene
from spflow_jax.methods import network as inference
from spflow_jax.methods.network import load_network, network_method
from spflow_jax.models.checkpoints import load_checkpoint
from spflow_jax.models.checkpoints.network import SHIPPED_WEIGHTS, Network, write_weights
from spflow_jax.models.protocol import initial_variables
from spflow_jax.types import Cloud


@pytest.fixture(scope="module")
def network():
    config = tiny_config().model
    return Network(initial_variables(config, 0), config, "flu", 96)


def clouds(n=300, m=200):
    rng = np.random.default_rng(0)
    return Cloud(rng.normal(0, 3, (n, 3))), Cloud(rng.normal(0, 3, (m, 3)))


def test_a_network_trained_z_up_gives_the_same_flow_y_up(network, tmp_path):
    write_weights(tmp_path / "weights.npz", network)
    turn = conversion("flu", "luf")
    turned = (Cloud(cloud.points @ turn + 5e6) for cloud in clouds())
    expected = network_method(network, "flu")(*clouds()) @ turn
    np.testing.assert_allclose(load_network(tmp_path / "weights.npz", "luf")(*turned), expected, atol=1e-5)


@pytest.mark.parametrize("axes", ["flu", "frd", "rfu", "luf", "rdf", "ufl", "dbr"])
def test_the_vertical_of_a_sweep_is_recognised(axes):
    points = make_scene(0, "street", whole=True).source.points @ conversion("flu", axes)
    np.testing.assert_array_equal(conversion(axes, "flu")[:, 2], conversion(guess_axes(points), "flu")[:, 2])


@pytest.mark.parametrize(("n", "m"), [(1, 1), (5, 3000), (5000, 40)])
def test_any_cloud_size(network, n, m):
    flow = network_method(network)(*clouds(n, m))
    assert flow.shape == (n, 3) and np.isfinite(flow).all()


def with_passes(network, passes, **changes):
    return network_method(replace(network, config=replace(network.config, passes=passes, **changes)))


def test_a_second_pass_starts_from_the_warped_source(monkeypatch):
    monkeypatch.setattr("spflow_jax.models.passes.random_rows", lambda size, count, rng: np.arange(count))
    source, target, _ = make_scene(1, "shapes", 2048)
    shipped = load_checkpoint(SHIPPED_WEIGHTS)
    once, twice = (with_passes(shipped, passes, static_tolerance=0) for passes in (1, 2))
    first = once(source, target)
    np.testing.assert_allclose(
        twice(source, target), first + once(Cloud(source.points + first), target), atol=1e-4
    )


def street_error(method, arrange=lambda points: slice(None)):
    errors = []
    for seed in range(10_000, 10_004):
        source, target, truth = make_scene(seed, "street", 4096)
        rows = arrange(source.points)
        flow = method(source.take(rows), target.take(arrange(target.points)))
        errors.append(np.linalg.norm(flow - truth[rows], axis=1).mean())
    return np.mean(errors)


def test_passes_and_the_ego_motion_each_lower_the_error():
    shipped = load_checkpoint(SHIPPED_WEIGHTS)
    once, repeated = (street_error(with_passes(shipped, passes, static_tolerance=0)) for passes in (1, 8))
    assert repeated < 0.8 * once and street_error(network_method(shipped)) < 0.9 * repeated


@pytest.mark.parametrize("passes", [1, 8])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_cloud_in_scan_order_gets_as_good_a_flow_as_a_shuffled_one(passes, axis):
    method = with_passes(load_checkpoint(SHIPPED_WEIGHTS), passes)
    assert street_error(method, lambda points: np.argsort(points[:, axis])) < 1.15 * street_error(method)


def test_a_networks_bias_does_not_add_up_over_the_passes(network):
    params = {**network.variables["params"], "kernel": np.zeros((8, 3)), "bias": np.array([0.1, 0, 0])}
    biased = replace(network, variables={**network.variables, "params": params})
    cloud = clouds()[0]
    np.testing.assert_allclose(with_passes(biased, 8)(cloud, cloud), [[0.1, 0, 0]] * 300, atol=1e-6)


def test_a_checkpoint_is_read_again_only_when_it_changes(network, tmp_path, monkeypatch):
    path, reads = tmp_path / "weights.npz", []
    monkeypatch.setattr(
        inference, "load_checkpoint", lambda path: reads.append(path) or load_checkpoint(path)
    )
    other = replace(network, variables=initial_variables(network.config, 1))
    for saved in (network, other):
        write_weights(path, saved)
        for _ in range(2):
            np.testing.assert_array_equal(load_network(path)(*clouds()), network_method(saved)(*clouds()))
    assert len(reads) == 2


def test_converting_with_axes_makes_them_the_default_frame(network, tmp_path):
    write_weights(tmp_path / "a.npz", replace(network, data_axes="rdf"))
    assert main(["convert", str(tmp_path / "a.npz"), "-o", str(tmp_path / "b.npz"), "--axes", "luf"]) == 0
    np.testing.assert_array_equal(
        load_network(tmp_path / "b.npz")(*clouds()), network_method(network)(*clouds())
    )


def test_convert_replaces_weights_and_nothing_else(network, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_weights(Path("a.npz"), network)
    np.savez("scan.npz", points=np.ones((5, 3)))
    np.savez("flow.npz", flow=np.ones((5, 3)), format_version=1, ego_motion=np.eye(4), fit=1, poor_fit=False)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for output, message in (("scan.npz", "exists"), ("flow.npz", "exists"), ("gs://b/w.npz", "local paths")):
        assert main(["convert", "a.npz", "-o", output]) == 1 and message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert main(["convert", "a.npz", "-o", "a.npz", "--points", "7"]) == 0
    assert load_checkpoint("a.npz").points == 7


def test_unreadable_checkpoints_are_named(network, tmp_path):
    path = tmp_path / "weights.npz"
    for checkpoint, message in ((path, "does not exist"), (tmp_path, "holds no checkpoint")):
        with pytest.raises(SpflowError, match=message):
            load_checkpoint(checkpoint)
    write_weights(path, network)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(SpflowError, match="damaged"):
        load_checkpoint(path)
    np.savez(path, description=json.dumps({"format": 99}))
    with pytest.raises(SpflowError, match=r"format 99.*Upgrade"):
        load_checkpoint(path)


def test_the_authors_checkpoint_reproduces_their_flow(golden, tmp_path):
    assert (
        main(["convert", str(golden / "flownet3d.pth"), "-o", str(tmp_path / "theirs.npz"), "--axes", "luf"])
        == 0
    )
    run = np.load(golden / "flownet3d_run.npz")
    for checkpoint in (golden / "flownet3d.pth", tmp_path / "theirs.npz"):
        method = load_network(checkpoint, "luf")
        for source, target, expected in zip(run["source"], run["target"], run["flow_eval"], strict=True):
            assert abs(method(Cloud(source), Cloud(target)) - expected).max() < 1e-4


def test_code_in_a_pth_file_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "model.pth").write_bytes(5 * pickle.dumps(Touch(), protocol=2))
    with pytest.raises(SpflowError, match="other than a state dict"):
        load_checkpoint(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()
