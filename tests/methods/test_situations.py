"""Pairs that are hard for a reason that users meet."""

import numpy as np
import pytest
from boxes import CAR, GROUND, LORRY, WALKER, Box, error, scan, street, true_flow
from scipy.spatial.transform import Rotation

from spflow_jax import Cloud, RigidConfig, estimate
from spflow_jax.data.synthetic import generate_log

SPEED = 10.0
TUNNEL = [GROUND, Box((0, 5, 0), (900, 1, 6)), Box((0, -5, 0), (900, 1, 6)), Box((0, 0, 5), (900, 11, 1))]


def pair(boxes, dt=0.1, speed=SPEED, **options):
    return scan(boxes, 0, speed, **options), scan(boxes, dt, speed, **options)


def shift(x):
    matrix = np.eye(4)
    matrix[0, 3] = x
    return matrix


def assert_right(result, source, dt=0.1, speed=SPEED):
    """Rows of the result beyond the source's are clutter."""
    count, truth = len(source.points), true_flow(source, dt, speed)
    flow, said, moves = result.flow[:count], result.moving[:count], source.velocity.any(axis=1)
    assert not result.poor_fit
    assert error(flow[~moves], truth[~moves]) < 0.03 and said[~moves].mean() < 0.005
    for box in np.unique(source.box[moves]):
        rows = (source.box == box) & ~result.ground[:count]
        assert error(flow[rows], truth[rows]) < 0.25 * dt * np.linalg.norm(source.velocity[rows][0])
        assert said[rows].mean() > 0.8


@pytest.mark.parametrize("dt", [0.05, 0.1, 0.5])
def test_speeds_are_the_same_at_any_rate(dt):
    source, target = pair(
        [*street(), Box((22, 3.5, 0), CAR, (-12, 0, 0)), Box((-9, -3, 0), CAR, (8, 0, 0))], dt
    )
    result = estimate(source.points, target.points, dt=dt)
    assert_right(result, source, dt)
    velocities = sorted(thing.velocity.tolist() for thing in result.objects)
    np.testing.assert_allclose(velocities, [(-12, 0, 0), (8, 0, 0)], atol=0.6)
    np.testing.assert_array_equal(result.moving, np.linalg.norm(result.velocity, axis=1) >= 0.5)


def test_a_box_holds_its_object_and_points_along_its_way():
    source, target = pair([*street(), Box((8, 5, 0), CAR, (-6, 0, 0))])
    [car] = estimate(source.points, target.points).objects
    np.testing.assert_allclose(car.centre[:2], (8, 5), atol=0.3)
    np.testing.assert_allclose(car.size, CAR, atol=0.35)
    np.testing.assert_allclose(car.rotation[:, 0], (-1, 0, 0), atol=0.05)


def test_a_walker_beside_a_wall_moves_and_the_wall_does_not():
    source, target = pair([*street(), Box((0, 6, 0), (30, 0.4, 3)), Box((5, 5.3, 0), WALKER, (1.5, 0, 0))])
    assert_right(estimate(source.points, target.points), source)


@pytest.mark.parametrize("length", [8, 12, 20])
def test_people_do_not_take_the_wall_along_that_they_pass(length):
    people = [Box((x, 3.3, 0), WALKER, (1.5, 0, 0)) for x in (3, 5, 7)]
    source, target = pair([*street(), Box((5, 4, 0), (length, 0.4, 2)), *people], speed=0)
    assert_right(estimate(source.points, target.points), source, speed=0)


def test_cars_side_by_side_at_one_speed_are_two_objects():
    cars = [Box((9, 1.2, 0), CAR, (14, 0, 0)), Box((10, -1.5, 0), CAR, (14, 0, 0))]
    source, target = pair([*street(), *cars])
    result = estimate(source.points, target.points)
    first, second = (
        result.object_id[(source.box == box) & result.moving] for box in np.unique(source.box)[-2:]
    )
    assert np.bincount(first).argmax() != np.bincount(second).argmax()


def test_a_pair_finds_more_movers_than_a_pass_has_searches():
    people = [Box((7 * np.cos(a), 7 * np.sin(a), 0), WALKER, (3, 0, 0)) for a in np.arange(8) * np.pi / 4]
    source, target = pair([*street(), *people], speed=0)
    assert len(estimate(source.points, target.points, config=RigidConfig(searches=3)).objects) == 8


def test_lorries_that_keep_pace_are_not_the_static_scene():
    lorries = [Box((1, side * 3.4, 0), LORRY, (SPEED, 0, 0)) for side in (-1, 1)]
    cars = [Box((x, 0, 0), CAR, (SPEED, 0, 0)) for x in (-9, 9)]
    source, target = pair([*street(), *lorries, *cars])
    result = estimate(source.points, target.points)
    np.testing.assert_allclose(result.ego_motion, shift(-1), atol=0.03)
    assert result.moving[source.velocity.any(axis=1) & ~result.ground].mean() > 0.8


def test_a_few_signs_at_the_roadside_outweigh_the_traffic():
    traffic = [Box((x, y, 0), CAR, (SPEED, 0, 0)) for x in (-24, -12, 10, 22) for y in (-3.5, 0, 3.5)]
    signs = [Box((x, y, 0), (0.6, 1.5, 3)) for x, y in ((12, 14), (-15, -13))]
    source, target = pair([GROUND, *traffic, *signs])
    np.testing.assert_allclose(estimate(source.points, target.points).ego_motion, shift(-1), atol=0.05)


def test_traffic_with_no_roadside_is_a_poor_fit_unless_the_pose_is_given():
    traffic = [Box((x, y, 0), CAR, (SPEED, 0, 0)) for x in (-12, 10) for y in (-3.5, 0, 3.5)]
    source, target = pair([GROUND, *traffic])
    assert estimate(source.points, target.points).poor_fit
    result = estimate(source.points, target.points, ego_motion=shift(-1))
    np.testing.assert_allclose(result.ego_motion, shift(-1), atol=0.03)


def test_a_tunnel_is_a_poor_fit_unless_the_pose_is_given():
    source, target = pair(TUNNEL, elevations=(-22, 22))
    assert estimate(source.points, target.points).poor_fit
    assert_right(estimate(source.points, target.points, ego_motion=shift(-1)), source)


@pytest.mark.parametrize("given", [-1.12, 1.0, 0.0])
def test_a_late_or_inverted_pose_makes_no_movers(given, caplog):
    source, target = pair(street())
    assert_right(estimate(source.points, target.points, ego_motion=shift(given)), source)
    assert ("contradict" in caplog.text) == (abs(given + 1) > 0.3)


def test_the_sensors_own_vehicle_has_no_flow():
    source, target = pair([*street(), Box((0.5, 0, 0), (4, 1.8, 1.3), (SPEED, 0, 0))])
    result, own = estimate(source.points, target.points), source.velocity.any(axis=1)
    assert own.sum() > 100 and np.isnan(result.flow[own]).all() and not result.moving.any()
    assert np.isfinite(result.flow[~own]).all()


def test_snow_neither_moves_nor_hides_the_ground():
    source, target = pair([*street(), Box((14, 3, 0), CAR, (-8, 0, 0))], beams=64)
    snow = np.random.default_rng(0).uniform((-12, -12, -1.5), (12, 12, 1), (2, 2500, 3))
    result = estimate(np.vstack([source.points, snow[0]]), np.vstack([target.points, snow[1]]))
    assert_right(result, source)
    assert result.moving[-2500:].mean() < 0.02 and result.ground[:-2500][source.ground].mean() > 0.85


def test_a_scanner_that_sweeps_one_plane_finds_its_motion():
    source, target = pair(street(), beams=1, elevations=(0, 0), columns=1500)
    assert_right(estimate(source.points, target.points), source)


def test_a_sweep_in_a_maps_frame_keeps_its_movers():
    source, target = pair([*street(), Box((6, 5, 0), WALKER, (0, -1.5, 0))])
    origin = np.array([4e5, 5.4e6, 300])
    result = estimate(source.points + origin, target.points + origin + (1, 0, 0))
    assert_right(result, source, speed=0)


@pytest.mark.parametrize(("speed", "moves"), [(0.2, False), (1.0, True)])
def test_a_small_scene_is_enlarged_but_keeps_its_speeds(speed, moves):
    source, target = pair([*street(), Box((7, 3, 0), CAR, (0, 20 * speed, 0))], speed=0)
    result = estimate(source.points / 20, target.points / 20)
    car = source.velocity.any(axis=1) & ~result.ground
    assert error(result.velocity[car], source.velocity[car] / 20) < 0.2 * speed
    assert result.moving.any() == moves


def test_point_times_undo_a_quickening_turn():
    sweeps = list(
        generate_log(1, 3, rate=10, beams=32, speed=8, still=True, rolling_shutter=True, yaw_acceleration=300)
    )
    source, target = sweeps[1:]
    result = estimate(source.cloud, target.cloud)
    assert result.moving.mean() < 0.01
    assert error(result.deskewed, source.deskewed) < 0.15 * error(source.cloud.points, source.deskewed)
    assert error(result.flow, source.flow) < 0.05
    untimed = estimate(Cloud(source.cloud.points), Cloud(target.cloud.points))
    assert untimed.deskewed is None and error(untimed.flow, source.flow) > 0.1


@pytest.mark.parametrize("method", ["icp", "zero"])
def test_the_confidence_is_lower_where_the_flow_is_wrong(method):
    source, target = pair([*street(), Box((9, 4, 0), CAR, (-9, 3, 0))])
    result = estimate(source.points, target.points, method, ego_motion=shift(-1))
    wrong = np.linalg.norm(result.flow - true_flow(source, 0.1, SPEED), axis=1) > 0.5
    assert wrong.any() and result.confidence[wrong].mean() < result.confidence[~wrong].mean() - 0.2


def test_a_camera_frame_gives_the_same_answer():
    source, target = pair([*street(), Box((12, 3, 0), CAR, (-8, 0, 0))])
    turn = Rotation.from_matrix([[0, -1, 0], [0, 0, -1], [1, 0, 0]])
    result = estimate(turn.apply(source.points), turn.apply(target.points), axes="rdf")
    assert error(result.flow, turn.apply(true_flow(source, 0.1, SPEED))) < 0.02
    np.testing.assert_allclose(result.up, (0, -1, 0), atol=0.01)
