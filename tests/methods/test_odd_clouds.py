import numpy as np
import pytest

from spflow_jax import SpflowError, estimate
from spflow_jax.data.synthetic import make_scene
from spflow_jax.methods.estimation import MOST_POINTS
from spflow_jax.methods.registry import METHODS

RNG = np.random.default_rng(0)
DEGENERATE = {
    "one point": np.ones((1, 3)),
    "three points": np.eye(3),
    "one place": np.ones((500, 3)),
    "a line": np.outer(np.linspace(1, 20, 400), (1, 2, 3)),
    "a plane": RNG.uniform(-9, 9, (900, 3)) * (1, 1, 0),
}


@pytest.mark.parametrize("name", DEGENERATE)
def test_a_degenerate_cloud_that_stays_has_no_flow(name):
    result = estimate(DEGENERATE[name], DEGENERATE[name])
    assert np.abs(result.flow).max() < 1e-3 and not result.moving.any()


@pytest.mark.parametrize("name", DEGENERATE)
def test_a_degenerate_cloud_against_a_scene_has_finite_flow(name):
    scene = make_scene(0, "street", 2000).source.points
    for pair in ((DEGENERATE[name], scene), (scene, DEGENERATE[name])):
        assert np.isfinite(estimate(*pair).flow).all()


@pytest.mark.parametrize("method", METHODS)
def test_rows_with_nan_stay_in_place_and_change_no_other(method):
    source, target = (cloud.points for cloud in make_scene(0, "shapes", 600)[:2])
    places = [0, 7, 7, 600]
    holed = np.insert(source, places, [[np.nan], [np.inf], [np.nan], [3e38]], axis=0)
    missing = np.insert(np.zeros(600, bool), places, True)
    result = estimate(holed, np.insert(target, 3, np.nan, axis=0), method)
    assert np.isnan(result.flow[missing]).all() and (result.object_id[missing] == -1).all()
    np.testing.assert_allclose(result.flow[~missing], estimate(source, target, method).flow, atol=1e-4)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.empty((0, 3)), {}, "source has no points"),
        (np.full((9, 3), np.nan), {}, "no points with finite coordinates"),
        (np.ones((3, 500)), {}, "one row of x, y and z"),
        ([["a", "b", "c"]], {}, "array of numbers"),
        (np.broadcast_to(1.0, (MOST_POINTS + 1, 3)), {}, "the limit is 5,000,000"),
        (np.eye(3), {"ego_motion": 2 * np.eye(4)}, "not a rigid motion"),
        (np.eye(3), {"scale": 0}, "metres per unit"),
        (np.eye(3), {"method": "ridgid"}, "rigid"),
    ],
)
def test_what_cannot_be_estimated_is_named(source, options, message):
    with pytest.raises(SpflowError, match=message):
        estimate(source, np.eye(3), **options)
