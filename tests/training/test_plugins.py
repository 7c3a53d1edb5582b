"""Networks, losses, refiners, costs and solvers from outside the package."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from tiny import SETTINGS, tiny_config

from spflow_jax import Cloud, SpflowError, pseudo_labels
from spflow_jax.cli import main
from spflow_jax.data.synthetic import make_scene
from spflow_jax.labels.config import CostConfig, LabelConfig, TransportConfig, WalkConfig
from spflow_jax.methods.network import load_network, network_method
from spflow_jax.models.checkpoints import load_checkpoint
from spflow_jax.models.checkpoints.network import Network, write_weights
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.protocol import build_network
from spflow_jax.training.config_files import load_config
from spflow_jax.training.folder import write_config
from spflow_jax.training.loop import train
from spflow_jax.training.records import read_rows

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
FULL_NETWORK = '''
import flax.linen as nn
import numpy as np

class Full(nn.Module):
    """With statistics, dropout, a channel from the host and a second output."""

    widths: tuple[int, ...] = (4,)
    axis_name: str | None = None

    def host_inputs(self, source, target):
        return {"above": source[:, 2:] - target[:, 2].min()}

    @nn.compact
    def __call__(self, source, target, training, inputs):
        hidden = nn.Dense(sum(self.widths + (1,)))(source) + nn.Dense(1)(inputs["above"])
        hidden = nn.BatchNorm(not training, axis_name=self.axis_name)(hidden)
        hidden = nn.Dropout(0.5, deterministic=not training)(hidden)
        return {"flow": nn.Dense(3)(hidden), "range": nn.Dense(1)(hidden)[..., 0]}

class Whole(Full):
    def predict(self, network, source, target, dt):
        return np.tile([network.points * dt, 0, 0], (len(source.points), 1))

def not_a_module():
    raise AssertionError("called")
'''
FULL_LOSS = """
from spflow_jax.losses import needs

@needs("normals")
def loss(outputs, batch):
    return abs(outputs["range"] - batch.extras["range"]) + abs(outputs["flow"] * batch.source.normals).sum(-1)
"""


@pytest.fixture(scope="module", autouse=True)
def plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    (folder / "my_package.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)))
    (folder / "full_network.py").write_text(FULL_NETWORK)
    (folder / "full_loss.py").write_text(FULL_LOSS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source, target, flow = make_scene(0, "shapes", 300)
    np.save("a.npy", source.points)
    np.save("b.npy", target.points)
    Path("pairs/test").mkdir(parents=True)
    np.savez("pairs/test/0.npz", source=source.points, target=target.points, flow=flow)
    for command in re.findall(r"^spflow (.*)", PAGE, re.MULTILINE):
        assert main([*command.split(), *(SETTINGS if command.startswith("train") else ())]) == 0, command

    assert load_checkpoint("run").variables["params"]["Dense_0"]["kernel"].shape == (3, 16)
    assert np.isfinite(np.load("flow.npz")["flow"]).all() and "MyPairs" in capsys.readouterr().out
    first = [read_rows(Path(run, "metrics.jsonl"))[0] for run in ("own_labels", "own_cost")]
    assert 0 < first[0]["capped"] < 1 and first[0]["loss"] <= 4 and first[1]["labelled"] > 0
    shift = target.points.mean(axis=0) - source.points.mean(axis=0)
    np.testing.assert_allclose(np.load("shifted.npz")["flow"][0], shift, atol=1e-4)


def test_a_network_with_every_option_resumes_and_predicts_as_it_trained(tmp_path):
    settings = "model.name=full_network.Full model.options.widths=[2,3] loss.kind=full_loss.loss"
    config = tiny_config(*settings.split(), "sampling.name=my_package.with_ranges", f"output={tmp_path}/a")
    unbroken = train(config).network
    for steps in (2, 4):
        train(replace(config, output=f"{tmp_path}/b", train=replace(config.train, steps=steps)))
    del sys.modules["full_loss"]
    resumed = load_checkpoint(tmp_path / "b")
    jax.tree.map(np.testing.assert_array_equal, resumed.variables, unbroken.variables)
    assert resumed.variables["batch_stats"]["BatchNorm_0"]["mean"].all()

    source, target, _ = make_scene(0, "shapes", 96)
    module = build_network(resumed.config)
    expected = module.apply(
        resumed.variables,
        source.points,
        target.points,
        False,
        module.host_inputs(source.points, target.points),
    )
    np.testing.assert_allclose(load_network(tmp_path / "b")(source, target), expected["flow"], atol=1e-5)
    assert "full_loss" not in sys.modules


def test_a_networks_own_prediction_gets_its_axes_and_the_time_step():
    method = network_method(Network({}, ModelConfig("full_network.Whole"), "flu", 10), "rdf")
    np.testing.assert_allclose(
        method(Cloud(np.ones((2, 3))), Cloud(np.ones((1, 3))), dt=0.2), [[0, 0, 2]] * 2
    )


@pytest.mark.parametrize("name", ["full_network.not_a_module", "collections.Counter"])
def test_a_checkpoint_can_name_nothing_but_a_flax_module(tmp_path, name):
    write_weights(tmp_path / "a.npz", Network({"params": {"a": np.ones(1)}}, ModelConfig(name), None, 8))
    with pytest.raises(SpflowError, match="not a subclass of flax"):
        load_network(tmp_path / "a.npz")


def test_a_cost_and_a_converged_solver_of_ott_find_the_best_assignment():
    source, target = np.random.default_rng(0).random((2, 12, 3))
    solver = TransportConfig("ott.solvers.linear.sinkhorn.Sinkhorn", {"max_iterations": 5000}, epsilon=0.002)
    config = LabelConfig(
        cost=CostConfig("ott.geometry.costs.SqEuclidean"), transport=solver, walk=WalkConfig(0)
    )
    partners = linear_sum_assignment(cdist(source, target, "sqeuclidean"))[1]
    np.testing.assert_allclose(
        pseudo_labels(source, target, recipe=config), target[partners] - source, atol=1e-6
    )


def test_options_are_typed_load_back_and_leave_with_their_plug_in(tmp_path):
    options = {"a": 3, "b": [0.001, True], "c": None, "d": "text", "e": {"f": 1}}
    config = load_config(
        "ft3d_s", ["model.name=my.Net", f"model.options={json.dumps(options)}", "model.options.a=4"]
    )
    assert repr(config.model.options) == repr(options | {"a": 4})
    write_config(tmp_path, config)
    assert load_config(tmp_path / "config.yaml") == config
    assert load_config(
        tmp_path / "config.yaml", ["model.options.z=1", "model.name=other.Net"]
    ).model.options == {"z": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("loss.kind=psuedo", "Did you mean 'pseudo'"),
        ("labels.refiner=no_such.refiner", "Cannot import the refiner"),
        ("model.name=my_package.Net model.options.widht=3", "Did you mean 'width'"),
        ("loss.kind=my_package.squared_error loss.options.cup=1", "cannot be called with its options.*cup"),
        ("loss.kind=teacher", "Set data.teacher"),
    ],
)
def test_a_bad_plug_in_is_named_before_a_folder_is_made(tmp_path, settings, message):
    with pytest.raises(SpflowError, match=message):
        train(tiny_config(*settings.split(), f"output={tmp_path}/run"))
    assert not (tmp_path / "run").exists()
