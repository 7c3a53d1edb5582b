import numpy as np
import pytest
from scipy.spatial import KDTree

from spflow_jax.data.synthetic import generate_log
from spflow_jax.data.synthetic.artefacts import with_artefacts
from spflow_jax.errors import SpflowError


def test_a_seed_gives_one_log_of_the_size_and_rate_asked_for():
    first, again = (list(generate_log(3, 3, rate=5, beams=16, columns=200)) for _ in range(2))
    assert [sweep.time for sweep in first] == pytest.approx([0, 0.2, 0.4])
    for sweep, same in zip(first, again, strict=True):
        assert 1000 < len(sweep.flow) <= 16 * 200
        np.testing.assert_array_equal(sweep.cloud.points, same.cloud.points)
    np.testing.assert_allclose(first[1].pose @ first[0].ego_motion, first[0].pose, atol=1e-9)


@pytest.mark.parametrize("shutter", [False, True])
def test_true_flow_carries_scenery_and_movers_onto_the_next_sweep(shutter):
    options = {"rolling_shutter": True, "yaw_acceleration": 300} if shutter else {}
    source, target = generate_log(1, 2, rate=10, beams=64, columns=1000, speed=8, **options)
    tree = KDTree(target.deskewed)
    near = ~source.ground & (np.linalg.norm(source.deskewed, axis=1) < 25)

    def miss(points, rows):
        return np.median(tree.query(points[rows & near])[0])

    as_scenery = source.deskewed @ source.ego_motion[:3, :3].T + source.ego_motion[:3, 3]
    assert miss(source.deskewed + source.flow, ~source.moving) < 0.08
    assert miss(source.deskewed + source.flow, source.moving) < 0.5 * miss(as_scenery, source.moving)
    assert (source.cloud.times is not None) == shutter
    assert (np.abs(source.cloud.points - source.deskewed).max() > 0.5) == shutter


def test_nothing_moves_in_a_still_log():
    (sweep,) = generate_log(1, 1, beams=16, columns=300, still=True)
    assert sweep.category.any()
    assert not sweep.moving.any()


def test_a_log_without_sweeps_is_refused():
    with pytest.raises(SpflowError, match="positive"):
        generate_log(0, 0)


def test_an_untidy_log_is_the_same_drive_with_clutter_that_stands_still():
    tidy, untidy = (next(generate_log(3, beams=32, columns=600, untidy=flag)) for flag in (False, True))
    np.testing.assert_array_equal(untidy.ego_motion, tidy.ego_motion)
    background = untidy.category == 0
    assert KDTree(tidy.cloud.points).query(untidy.cloud.points[background])[0].max() > 1
    points, ego = untidy.cloud.points[background], untidy.ego_motion
    np.testing.assert_allclose(
        points + untidy.flow[background], points @ ego[:3, :3].T + ego[:3, 3], atol=1e-4
    )


def test_artefacts_spare_the_ground_and_differ_from_sweep_to_sweep():
    hit = np.arange(400).repeat(10).reshape(-1, 10)
    ranges, parts = 10.0 + np.arange(400)[hit] % 2, np.arange(400)
    first, second = (
        with_artefacts(ranges, hit, parts, parts < 200, np.random.default_rng(seed)) for seed in (0, 1)
    )
    ground = first[:200]
    assert ((ground >= 10) & (ground <= 11)).all() and 0.1 < (ground % 1 > 0).mean() < 0.2
    lost = [np.isinf(sweep).all(axis=1) for sweep in (first, second)]
    assert (lost[0] != lost[1]).any() and lost[0].mean() < 0.05
    assert first[np.isfinite(first)].max() > 12
