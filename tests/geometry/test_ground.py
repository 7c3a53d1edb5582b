import numpy as np
import pytest
from boxes import CAR, GROUND, Box, scan, street
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from spflow_jax.data.synthetic import render_scene
from spflow_jax.geometry.ground import find_ground


@pytest.mark.parametrize(("beams", "turn"), [(16, 12), (16, 14), (16, 16), (32, 32), (64, 64), (128, 128)])
def test_the_road_is_found_whichever_way_is_up(beams, turn):
    scene = render_scene(beams, "street", 10**6, whole=True, beams=beams)
    points = scene.pair.source.points
    height = points[:, 2] - np.median(points[scene.ground, 2])
    found = find_ground(Rotation.random(rng=turn).apply(points) + 4e6)
    assert found[scene.ground & (np.abs(height) < 0.1)].mean() > 0.9
    gaps = KDTree(points[scene.ground]).query(points)[0]  # Banks rise above the road, and are ground too.
    assert found[(gaps > 0.5) & (height > 0.5)].mean() < 0.01


@pytest.mark.parametrize("kind", ["street", "shapes"])
def test_a_cloud_without_ground_has_none(kind):
    scene = render_scene(0, kind)
    assert not scene.ground.any() and not find_ground(scene.pair.source.points).any()


def assert_found(points, truth):
    found = find_ground(points)
    assert found[truth].mean() > 0.9 and truth[found].mean() > 0.9


@pytest.mark.parametrize("grade", [-0.12, 0.12])
def test_a_road_that_rises_or_falls_ahead(grade):
    sweep = scan([*street(), Box((30, 0, 0), CAR)], beams=64)
    points = sweep.points + np.outer(grade * np.maximum(sweep.points[:, 0] - 8, 0), (0, 0, 1))
    assert_found(points, sweep.ground)
    assert find_ground(points)[sweep.box == sweep.box.max()].mean() < 0.3


def test_a_ceiling_larger_than_the_floor_is_not_the_ground():
    walls = [Box((0, y, 0), (20, 1, 3)) for y in (-6, 6)] + [Box((x, 0, 0), (1, 12, 3)) for x in (-9, 9)]
    sweep = scan([GROUND, *walls, Box((0, 0, 3), (20, 12, 1))], height=0.6, elevations=(-25, 80), beams=64)
    assert_found(sweep.points, sweep.ground)


def test_two_merged_sensors():
    roof, bumper = scan(street()), scan(street(), height=0.5, beams=16)
    points = np.vstack([np.add(roof.points, (0, 0, 1.8)), np.add(bumper.points, (0, 0, 0.5))])
    assert_found(points, np.append(roof.ground, bumper.ground))


def test_reflections_under_the_road_do_not_sink_it():
    sweep, mirrored = scan(street(), beams=64), [(x, y, -5.0) for x in (-9, 7) for y in (-6, 5)]
    assert find_ground(np.vstack([sweep.points, mirrored]))[:-4][sweep.ground].mean() > 0.97


def test_a_car_keeps_its_bottom_where_the_ground_was_cut_away():
    tufts = [Box((x, y, 0), (0.3, 0.3, 0.45)) for x in range(-24, 25, 3) for y in (-9, -6, 8)]
    sweep = scan([GROUND, *tufts, Box((9, 2, 0), CAR)], beams=64)
    kept = sweep.points[:, 2] > -1.45
    assert not find_ground(sweep.points[kept])[sweep.box[kept] == sweep.box.max()].any()


def test_the_real_sweep_agrees_with_its_map(real_data):
    from pyarrow import feather

    from spflow_jax import read_cloud

    points = read_cloud(min((real_data / "av2").rglob("sensors/lidar/*.feather"))).points
    labels = feather.read_table(next((real_data / "av2").rglob("flow_labels.feather")))
    near = np.abs(points[:, :2]).max(axis=1) < 35
    assert (find_ground(points) == labels["is_ground_0"].to_numpy())[near].mean() > 0.95
