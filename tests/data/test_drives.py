import numpy as np
import pytest
from scipy.spatial import KDTree

from spflow_jax.data.synthetic import generate_log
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
