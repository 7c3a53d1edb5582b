import pytest

from spflow_jax import estimate
from spflow_jax.evaluation.scoring import evaluate
from tfds_builders import DatasetConfig, load


def scores(real_data, name, method):
    dataset = load(DatasetConfig(name, str(real_data / name)))
    return evaluate(lambda source, target: estimate(source.points, target.points, method).flow, dataset)


def test_rigid_on_lidar_kitti(real_data):
    found = scores(real_data, "lidar_kitti", "rigid")
    assert found.epe <= 0.06 and found.acc_relaxed >= 0.94


def test_rigid_on_flying_things(real_data):
    assert scores(real_data, "ft3d_s", "rigid").epe <= 0.07


def test_rigid_on_argoverse(real_data):
    found = scores(real_data, "av2", "rigid").classes
    assert found.moving_foreground_epe <= 0.10 and found.background_epe <= 0.02


@pytest.mark.parametrize("name", ["lidar_kitti", "ft3d_s"])
def test_the_shipped_network_without_being_told_the_axes(real_data, name):
    assert scores(real_data, name, "network").epe <= 0.25
