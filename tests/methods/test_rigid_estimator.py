from functools import cache

import numpy as np
import pytest
from boxes import error
from scipy.spatial.transform import Rotation

from spflow_jax import estimate
from spflow_jax.data.synthetic import render_scene


def clouds(scene):
    return scene.pair.source.points.astype(float), scene.pair.target.points.astype(float)


@cache
def busy_street(whole=False, beams=64):
    """The first street in which the sensor drives and a good share of the points move."""
    for seed in range(100):
        scene = render_scene(seed, "street", 10**6 if whole else 8192, whole=whole, beams=beams)
        if scene.moving.mean() > (0.03 if whole else 0.1) and np.linalg.norm(scene.ego_motion[:3, 3]) > 0.5:
            return scene
    raise AssertionError("no busy street")


@pytest.mark.parametrize("beams", [16, 32, 64, 128])
def test_a_whole_sweep_gives_its_ego_motion_movers_and_ground(beams):
    scene = busy_street(whole=True, beams=beams)
    result = estimate(*clouds(scene))
    assert error(result.flow[~scene.moving], scene.pair.flow[~scene.moving]) < 0.03
    assert error(result.flow[scene.moving], scene.pair.flow[scene.moving]) < 0.2
    np.testing.assert_allclose(result.ego_motion, scene.ego_motion, atol=0.02)
    assert (result.moving == scene.moving).mean() > 0.98 and (result.ground == scene.ground).mean() > 0.85


@pytest.mark.parametrize("kind", ["street", "shapes"])
def test_unseen_scenes_are_mostly_solved(kind):
    scenes = [render_scene(seed, kind) for seed in range(500, 510)]
    # A vehicle that leaves the view cannot be followed, and spoils its scene's mean.
    assert np.median([error(estimate(*clouds(scene)).flow, scene.pair.flow) for scene in scenes]) < 0.04


def test_the_parts_of_a_result_agree():
    source, target = clouds(busy_street())
    result = estimate(source, target)
    carried = source @ result.ego_motion[:3, :3].T + result.ego_motion[:3, 3]
    np.testing.assert_allclose(result.flow - result.residual_flow, carried - source, atol=1e-5)
    assert result.moving.any() and np.array_equal(result.moving, result.object_id > 0)
    sizes = np.bincount(result.object_id)[1:]
    assert (np.diff(sizes) <= 0).all() and not result.poor_fit
    wrong = np.linalg.norm(estimate(source, target, "zero").flow - busy_street().pair.flow, axis=1) > 0.3
    assert estimate(source, target, "zero").confidence[wrong].mean() < result.confidence[wrong].mean() - 0.1


@pytest.mark.parametrize("whole", [False, True])
def test_row_order_does_not_matter_and_axes_and_map_coordinates_still_work(whole):
    scene, rng, turn = busy_street(whole), np.random.default_rng(0), Rotation.random(rng=1).as_matrix()
    (source, target), origin = clouds(scene), (4e5, 5.4e6, 300)
    flow, order = estimate(source, target).flow, rng.permutation(len(source))
    assert error(estimate(source[order], rng.permutation(target)).flow, flow[order]) < 1e-3
    moved = estimate(source @ turn + origin, target @ turn + origin)
    assert error(moved.flow @ turn.T, scene.pair.flow) < (0.02 if whole else 0.05)


@pytest.mark.parametrize("unit", [1000, 100, 0.03])
def test_millimetres_and_table_tops_need_no_option(unit):
    scene = render_scene(3, "shapes")
    flow = estimate(*(unit * cloud for cloud in clouds(scene))).flow
    assert error(flow / unit, scene.pair.flow) < 0.07


@pytest.mark.parametrize(("kind", "whole"), [("street", True), ("street", False), ("shapes", False)])
@pytest.mark.parametrize("seed", range(3))
def test_a_static_scene_shows_no_movers(kind, whole, seed):
    scene = render_scene(seed, kind, 10**6 if whole else 8192, whole=whole, beams=64, still=True)
    assert not estimate(*clouds(scene)).moving.any()


def test_a_crossing_bus_that_shows_only_its_flank_moves():
    scene = render_scene(500, "street")
    bus = scene.body == np.bincount(scene.body).argmax()
    assert scene.moving[bus].all() and np.ptp(scene.pair.source.points[bus], axis=0)[0] < 1
    assert error(estimate(*clouds(scene)).flow[bus], scene.pair.flow[bus]) < 0.15


def test_a_sharp_turn_is_found_without_a_guess():
    scene = busy_street(whole=True)
    source, target = clouds(scene)
    turn = Rotation.from_euler("z", 30, degrees=True)
    flow = estimate(source, turn.apply(target) + np.array([6, 2, 0])).flow
    assert error(source + flow, turn.apply(source + scene.pair.flow) + np.array([6, 2, 0])) < 0.05


def test_a_known_motion_is_refined_and_a_wrong_guess_does_no_harm():
    scene = busy_street()
    known = estimate(*clouds(scene), ego_motion=scene.ego_motion)
    np.testing.assert_allclose(known.ego_motion, scene.ego_motion, atol=0.02)
    misled = estimate(*clouds(scene), initial_motion=np.linalg.inv(scene.ego_motion))
    assert max(error(known.flow, scene.pair.flow), error(misled.flow, scene.pair.flow)) < 0.06


def test_unrelated_scans_are_a_poor_fit(caplog):
    source = clouds(render_scene(0, "street"))[0]
    noise = np.random.default_rng(0).uniform(-5, 5, (2, 5000, 3))
    assert estimate(source, clouds(render_scene(1, "street"))[1]).poor_fit and estimate(*noise).poor_fit
    assert "Poor fit" in caplog.text
