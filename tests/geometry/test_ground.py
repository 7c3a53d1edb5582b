import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from spflow_jax.data.synthetic import render_scene
from spflow_jax.geometry.ground import find_ground


@pytest.mark.parametrize("beams", [16, 32, 64, 128])
def test_the_road_is_found_whichever_way_is_up(beams):
    scene = render_scene(beams, "street", 10**6, whole=True, beams=beams)
    points = scene.pair.source.points
    height = points[:, 2] - np.median(points[scene.ground, 2])
    found = find_ground(Rotation.random(rng=beams).apply(points) + 4e6)
    assert found[scene.ground & (np.abs(height) < 0.1)].mean() > 0.9
    gaps = KDTree(points[scene.ground]).query(points)[0]  # Banks rise above the road, and are ground too.
    assert found[(gaps > 0.5) & (height > 0.5)].mean() < 0.01


@pytest.mark.parametrize("kind", ["street", "shapes"])
def test_a_cloud_without_ground_has_none(kind):
    scene = render_scene(0, kind)
    assert not scene.ground.any() and not find_ground(scene.pair.source.points).any()


def test_the_real_sweep_agrees_with_its_map(real_data):
    from pyarrow import feather

    from spflow_jax import read_cloud

    points = read_cloud(min((real_data / "av2").rglob("sensors/lidar/*.feather"))).points
    labels = feather.read_table(next((real_data / "av2").rglob("flow_labels.feather")))
    near = np.abs(points[:, :2]).max(axis=1) < 35
    assert (find_ground(points) == labels["is_ground_0"].to_numpy())[near].mean() > 0.95
