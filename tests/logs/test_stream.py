import json
import tracemalloc

import numpy as np
import pytest
from boxes import CAR, GROUND, LORRY, WALKER, Box, error, scan, street, true_flow

from spflow_jax import SpflowError, Stream, estimate
from spflow_jax.data.synthetic import generate_log
from spflow_jax.logs.stream import track_log

SPEED = 5.0


def drive(boxes, times, speed=SPEED, **options):
    return [scan(boxes, time, speed, **options) for time in times]


def live(sweeps, times, **options):
    stream = Stream(**options)
    return [stream.push(sweep.points, time) for sweep, time in zip(sweeps, times, strict=True)][1:]


def stored(sweeps, times, bookmark=None):
    return list(track_log(((s.points, t, None) for s, t in zip(sweeps, times, strict=True)), bookmark))


def ids_of(box, sweeps, results):
    """The usual id of the box's points in each result, or 0 where it is not found."""
    ids = (result.object_id[sweep.box == box] for sweep, result in zip(sweeps, results, strict=False))
    return [int(np.bincount(each).argmax()) if len(each) else 0 for each in ids]


@pytest.fixture(scope="module")
def town():
    times = np.arange(12) / 10
    movers = [Box((25, 3, 0), CAR, (-7, 0, 0)), Box((24, -7, 0), WALKER, (0, 0.9, 0))]
    return drive([*street(), *movers], times, beams=32, columns=1500), times


def test_the_first_pair_of_a_stream_is_the_lone_pair(town):
    sweeps, stream = town[0], Stream()
    assert stream.push(sweeps[0].points) is None
    np.testing.assert_array_equal(
        stream.push(sweeps[1].points).flow, estimate(sweeps[0].points, sweeps[1].points).flow
    )


def test_time_shows_a_slow_walker_that_a_pair_does_not(town):
    sweeps, times = town
    walker = sweeps[0].box.max()
    assert ids_of(walker, sweeps[6:], [estimate(sweeps[6].points, sweeps[7].points)]) == [0]
    assert all(ids_of(walker, sweeps, live(sweeps, times))[6:])
    assert all(ids_of(walker, sweeps, [result for result, _ in stored(sweeps, times)]))


def test_ids_last_and_nothing_else_moves(town):
    sweeps, times = town
    results = [result for result, _ in stored(sweeps, times)]
    car, walker = (set(ids_of(sweeps[0].box.max() - back, sweeps, results)) for back in (1, 0))
    assert len(car) == len(walker) == 1 and len(car | walker | {0}) == 3
    for sweep, result in zip(sweeps, results, strict=False):
        assert result.moving[~sweep.velocity.any(axis=1)].sum() < 10
        np.testing.assert_array_equal(result.moving, result.object_id > 0)


def test_a_resumed_log_equals_an_unbroken_one(town):
    sweeps, times = town
    whole = stored(sweeps, times)
    for stop in (0, 7):
        bookmark = json.loads(json.dumps(whole[stop][1]))
        rest = stored(sweeps[bookmark["first"] :], times[bookmark["first"] :], bookmark)
        for (expected, _), (found, _) in zip(whole[stop + 1 :], rest, strict=True):
            np.testing.assert_array_equal(found.flow, expected.flow)
            np.testing.assert_array_equal(found.object_id, expected.object_id)


def test_an_id_survives_a_short_occlusion():
    times = np.arange(16) / 10
    boxes = [*street(), Box((5, 0, 0), (0.5, 2.4, 3)), Box((13, -6, 0), (0.7, 1.6, 1.7), (0, 8, 0))]
    sweeps = drive(boxes, times, 0)
    ids = ids_of(len(boxes) - 1, sweeps, live(sweeps, times))
    assert 0 in ids[3:-3] and ids[0] == ids[-1] > 0


def test_dropped_frames_keep_their_speeds():
    times = np.array([0, 0.1, 0.2, 0.6, 0.65, 0.75])
    sweeps = drive([*street(), Box((20, 3, 0), CAR, (-7, 0, 0))], times)
    for sweep, result, dt in zip(sweeps, live(sweeps, times), np.diff(times), strict=False):
        assert result.dt == pytest.approx(dt) and error(result.flow, true_flow(sweep, dt, SPEED)) < 0.02
        along, *across = result.objects[0].velocity
        # Only the edges of a flat front show a sideways motion, and they are 0.14 m of rays apart.
        assert along == pytest.approx(-7, abs=0.2) and np.hypot(*across) < 1


def test_the_last_speed_carries_a_log_into_a_tunnel():
    walls = [Box((0, side * 5, 0), (900, 1, 6)) for side in (-1, 1)]
    niches = [Box((x, side * 4, 0), (1, 1, 3)) for x in (-9, 6, 14) for side in (-1, 1)]
    sweeps = [scan([GROUND, *walls, *(niches if step < 2 else [])], step / 10, 8) for step in range(5)]
    last = live(sweeps, np.arange(5) / 10)[-1]
    assert not last.poor_fit and last.ego_motion[0, 3] == pytest.approx(-0.8, abs=0.03)


def test_a_refused_scan_changes_nothing(town):
    sweeps, stream = town[0], Stream()
    stream.push(sweeps[0].points, 0.0)
    for points, time in ((np.zeros((9, 3)), 0.1), (sweeps[1].points, 0.0), (sweeps[1].points, np.nan)):
        with pytest.raises(SpflowError):
            stream.push(points, time)
    np.testing.assert_array_equal(stream.push(sweeps[1].points, 0.1).flow, live(sweeps[:2], [0, 0.1])[0].flow)


def test_a_stream_holds_no_more_after_many_scans():
    sweeps, stream, held = drive(street(), [0, 0.1], 0, beams=16, columns=200), Stream(), []
    stream.push(sweeps[0].points), stream.push(sweeps[1].points)
    tracemalloc.start()
    for step in range(40):
        stream.push(sweeps[step % 2].points)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held[30:]) < 1.2 * max(held[10:20])


def test_people_who_walk_together_keep_an_id_each():
    times, people = np.arange(8) / 10, [Box((9, y, 0), WALKER, (-1.4, 0, 0)) for y in (2.2, 3.0, 3.8)]
    sweeps = drive([*street(), *people], times, 0)
    results = [result for result, _ in stored(sweeps, times)]
    ids = [set(ids_of(sweeps[0].box.max() - back, sweeps, results)) for back in range(3)]
    assert all(len(each) == 1 for each in ids) and len(set.union(*ids, {0})) == 4


def test_cars_that_draw_level_keep_their_ids():
    times = np.arange(10) / 10
    cars = [Box((14, 1.2, 0), CAR, (8, 0, 0)), Box((14, -2.1, 0), CAR, (8, 1.0, 0))]
    sweeps = drive([*street(), *cars], times)
    results = live(sweeps, times)
    first, second = (set(ids_of(sweeps[0].box.max() - back, sweeps, results)) for back in range(2))
    assert len(first) == len(second) == 1 and len(first | second | {0}) == 3


def test_an_unrelated_scan_spoils_only_its_own_pairs(town):
    sweeps, times = town[0][:9], town[1][:9]
    noise = np.random.default_rng(0).normal(0, (15, 15, 1), (20_000, 3))
    results = [
        result for result, _ in stored([*sweeps[:4], sweeps[4]._replace(points=noise), *sweeps[5:]], times)
    ]
    assert [result.poor_fit for result in results] == [index in (3, 4) for index in range(8)]
    for index in (2, 5):
        assert error(results[index].flow, true_flow(sweeps[index], 0.1, SPEED)) < 0.01
        assert ids_of(sweeps[0].box.max() - 1, [sweeps[index]], [results[index]])[0]


def test_cars_that_touch_in_passing_keep_their_speeds():
    times = np.arange(12) / 10
    cars = [Box((8, 1.1, 0), CAR, (10, 0, 0)), Box((15, -1.1, 0), CAR, (6.5, 0, 0))]
    sweeps = drive([*street(), *cars], times)
    for sweep, (result, _) in zip(sweeps, stored(sweeps, times), strict=False):
        for back, car in enumerate(reversed(cars)):
            rows = (sweep.box == sweep.box.max() - back) & ~result.ground
            assert np.median(result.velocity[rows, 0]) == pytest.approx(car.velocity[0], abs=0.3)


def test_the_whole_flank_of_a_passing_lorry_moves():
    times = np.arange(6) / 10
    sweeps = drive([*street(), Box((0, 6, 0), LORRY, (3, 0, 0))], times, 0)
    for sweep, (result, _) in zip(sweeps, stored(sweeps, times), strict=False):
        assert result.moving[sweep.velocity.any(axis=1) & ~result.ground].mean() > 0.9


@pytest.mark.parametrize("seed", [13, 26])
def test_clutter_and_reflections_make_few_movers(seed):
    sweeps = list(generate_log(seed, 8, rate=5, beams=40, columns=1200, still=True, untidy=True))
    results = track_log((sweep.cloud, sweep.time, None) for sweep in sweeps)
    assert sum(len(result.objects) for result, _ in results) <= 7
