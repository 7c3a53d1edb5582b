from dataclasses import replace

import numpy as np
import pytest

from spflow_jax import SpflowError
from spflow_jax.labels.config import RECIPES
from spflow_jax.models.config import ModelConfig
from spflow_jax.training.config_files import load_config
from spflow_jax.training.folder import write_config
from spflow_jax.training.state import learning_rate


@pytest.mark.parametrize(
    ("name", "points", "batch", "pairs", "decay_epochs"),
    [("ft3d_s", 8192, 8, 19_640, 40), ("kitti_r", 2048, 16, 6_000, 10)],
)
def test_the_published_recipes(name, points, batch, pairs, decay_epochs):
    config = load_config(name)
    assert (config.model, config.labels) == (ModelConfig(), RECIPES[name])
    assert (config.sampling.points, config.train.batch_size) == (points, batch)
    assert config.augmentation == type(config.augmentation)()
    epoch = pairs // batch
    assert config.total_steps(pairs) == 500 * epoch
    rate = learning_rate(config.optimizer, config.epoch_steps(pairs), config.total_steps(pairs))
    steps = np.array([0, decay_epochs * epoch - 1, decay_epochs * epoch, 900 * epoch])
    np.testing.assert_allclose(rate(steps), [1e-3, 1e-3, 7e-4, 1e-5], rtol=1e-6)


def test_overrides_are_read_by_their_fields_types():
    overrides = [
        "optimizer.rate=1e-3",
        "train.steps=1e4",
        "output=001",
        "data.raw=a: b, #c",
        "model.radii=[1,2,3,4]",
    ]
    config = load_config("ft3d_s", [*overrides, "labels.walk.steps=infinite", "loss.cycle_after_epoch=null"])
    assert (config.optimizer.rate, config.train.steps, config.output) == (0.001, 10_000, "001")
    assert (config.data.raw, config.model.radii) == ("a: b, #c", (1, 2, 3, 4))
    assert (config.labels.walk.steps, config.loss.cycle_after_epoch) == ("infinite", None)


@pytest.mark.parametrize(
    "name", ["quickstart", "improved", "sweep_flow", "slim", "kitti_small", "ft3d_s", "kitti_r"]
)
def test_a_resolved_config_loads_back(tmp_path, name):
    config = replace(load_config(name), output="1e3")
    write_config(tmp_path, config)
    assert load_config(tmp_path / "config.yaml") == config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.step=3", "Did you mean 'train.steps'"),
        ("batch_size=3", "Did you mean 'train.batch_size'"),
        ("train.steps=many", "train.steps cannot be 'many'"),
        ("train.batch_size=0", "train.batch_size cannot be '0'.*greater than 0"),
        ("optimizer.rate=nan", "optimizer.rate cannot be"),
        ("model.centres=[8,4]", "model.centres cannot be"),
        ("model.centres=[8,16,4,2]", "must not grow"),
        ("data.name=foldr", "Did you mean 'folder'"),
        ("train=3", "train holds settings"),
        ("train.steps", "key=value"),
        ("model.radii=[1,", "not valid YAML"),
    ],
)
def test_a_bad_override_is_named(override, message):
    with pytest.raises(SpflowError, match=message):
        load_config("quickstart", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trian:\n  steps: 3", "Did you mean 'train'"),
        ("train: {steps: 3}\ntrain: {epochs: 1}", "'train' twice"),
        ("- 1", "holds settings"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(SpflowError, match=message):
        load_config(tmp_path / "mine.yaml")


def test_the_shipped_sweep_flow_recipe_starts_from_scratch_on_generated_logs():
    config = load_config("sweep_flow", [])
    assert (config.model.name, config.data.name, config.data.teacher) == ("sweep_flow", "drives", "rigid")
    assert config.train.init_from is None and config.data.raw is None
