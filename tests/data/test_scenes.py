import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from spflow_jax.data.synthetic import KINDS, make_scene, render_scene
from spflow_jax.data.synthetic.rays import BALL, BOX, CYLINDER, cast
from spflow_jax.errors import SpflowError

INSIDE = {
    BOX: lambda p: np.abs(p).max(-1) < 1,
    BALL: lambda p: (p**2).sum(-1) < 1,
    CYLINDER: lambda p: ((p[..., :2] ** 2).sum(-1) < 1) & (np.abs(p[..., 2]) < 1),
}


@pytest.mark.parametrize("seed", range(3))
def test_rays_stop_where_small_steps_first_enter_a_shape(seed):
    rng = np.random.default_rng(seed)
    directions = Rotation.random(300, rng).apply([1, 0, 0])
    shapes = np.arange(12) % 3
    placements = np.tile(np.eye(4), (12, 1, 1))
    placements[:, :3, :3] = Rotation.random(12, rng).as_matrix() * rng.uniform(0.5, 2, (12, 1, 3))
    placements[:, :3, 3] = Rotation.random(12, rng).apply([4, 0, 0])
    placements[:2, :3, 3] = [-4, 0, 0], [0, 0, 4]  # Across the azimuth's seam, and overhead.
    steps = np.arange(0, 8, 0.01)
    samples = directions[:, None] * steps[:, None]
    inside = np.any(
        [
            INSIDE[shape]((samples - placement[:3, 3]) @ np.linalg.inv(placement[:3, :3]).T)
            for shape, placement in zip(shapes, placements, strict=True)
        ],
        axis=0,
    )
    expected = np.where(inside.any(1), steps[inside.argmax(1)], np.inf)
    distances, _ = cast(directions, shapes, placements, np.ones(12))
    assert 50 < np.isfinite(expected).sum() < 250
    assert np.isclose(distances, expected, atol=0.011).mean() > 0.99  # Steps miss a grazed corner.


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_names_one_scene(kind):
    first, again, other = (make_scene(seed, kind, 1000) for seed in (5, 5, 6))
    np.testing.assert_equal(first, again)
    assert not np.allclose(first.flow, other.flow)
    for field in (first.source.points, first.target.points, first.target.colors, first.flow):
        assert field.shape == (1000, 3) and field.dtype == np.float32 and np.isfinite(field).all()
    assert 0 <= first.source.colors.min() < first.source.colors.max() <= 1


@pytest.mark.parametrize("kind", KINDS)
def test_true_flow_lands_on_the_target_and_its_colours_but_not_on_its_rows(kind):
    before, after, color_gaps = [], [], []
    for seed in range(8):
        source, target, flow = make_scene(seed, kind)
        tree = KDTree(target.points)
        gaps, rows = tree.query(source.points + flow)
        assert gaps.min() > 1e-5
        before.append(np.median(tree.query(source.points)[0]))
        after.append(np.median(gaps))
        color_gaps.append(np.median(np.abs(source.colors - target.colors[rows])))
    assert max(after) < 0.2 and np.mean(after) < 0.6 * np.mean(before)
    assert max(color_gaps) < 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_bodies_are_rigid_and_scenery_follows_the_ego_motion(kind):
    for seed in range(4):
        scene = render_scene(seed, kind, 2000)
        points, flow = scene.pair.source.points, scene.pair.flow
        residual = points + flow - (points @ scene.ego_motion[:3, :3].T + scene.ego_motion[:3, 3])
        np.testing.assert_array_equal(np.linalg.norm(residual, axis=1) > 1e-4, scene.moving)
        for body in np.unique(scene.body):
            rows = scene.body == body
            spans = [np.linalg.norm(p[rows] - p[rows][0], axis=1) for p in (points, points + flow)]
            np.testing.assert_allclose(*spans, atol=1e-4)


def test_a_whole_sweep_has_its_beams_the_ground_and_the_full_circle():
    scene = render_scene(0, "street", 10**6, whole=True, beams=16)
    x, y, z = scene.pair.source.points.T
    assert (np.diff(np.sort(np.arctan2(z, np.hypot(x, y)))) > 1e-3).sum() + 1 == 16
    assert np.histogram(np.arctan2(y, x), 12, (-np.pi, np.pi))[0].min() > 100
    assert scene.ground.mean() > 0.2 and abs(np.median(z[scene.ground]) + 1.73) < 0.2


def test_a_cut_sweep_is_near_and_above_the_road():
    for seed in range(10):
        points = make_scene(seed, "street").source.points
        assert points[:, 2].min() > -1.6 and np.abs(points).max() <= 35


def test_an_unknown_kind_suggests_the_nearest():
    with pytest.raises(SpflowError, match="'street'"):
        make_scene(0, "streets")
