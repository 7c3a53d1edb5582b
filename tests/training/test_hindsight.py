"""Labels for a mover that the teacher lost for a moment."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from spflow_jax.geometry.pillars import make_pillars
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.losses.tiles import TileLabels
from spflow_jax.training.hindsight import Moment, with_hindsight

VELOCITY = np.array([4.0, 1.0, 0.0])


def moment(step, found, dt=0.1):
    """A cyclist and a post, from a sensor that drives and turns. Also the true labels."""
    pose = RigidTransform.of(Rotation.from_euler("z", 0.1 * step).as_matrix(), np.array([step, 0.0, 0]))
    shape = np.random.default_rng(0).uniform((-0.3, -0.2, 0.3), (0.3, 0.2, 1.7), (8, 3))
    world = np.vstack([shape + VELOCITY * dt * step, shape - np.array([0, 2, 0])]) + np.array([10, 0, 0])
    points = pose.inverse().apply(world)
    pillars, rows, _ = make_pillars(points, points[:, 2], np.zeros((len(points), 5)), points[:0], 8)
    moves = (rows < 8) & (pillars.counts > 0)
    truth = TileLabels(moves[..., None] * (VELOCITY * dt @ pose.rotation), 7 * moves, np.ones(rows.shape))
    labels = truth._replace(flow=truth.flow * found, objects=truth.objects * found)
    return truth, Moment(pillars, labels, pose, dt * step, dt)


@pytest.mark.parametrize("sightings", ["10", "0110111010011", "0011", "11100"])
def test_every_pair_comes_out_in_order_and_gaps_between_sightings_are_filled(sightings):
    truths, moments = zip(*(moment(step, found == "1") for step, found in enumerate(sightings)), strict=True)
    steps, results = zip(*with_hindsight(enumerate(moments)), strict=True)
    assert steps == tuple(range(len(sightings)))
    # One sighting may be a false mover, so it is neither spread nor taught.
    expected = truths if sightings.count("1") > 1 else [given.labels for given in moments]
    for labels, truth in zip(results, expected, strict=True):
        np.testing.assert_array_equal(labels.objects, truth.objects)
        np.testing.assert_allclose(labels.flow, truth.flow, atol=1e-6)
        np.testing.assert_array_equal(labels.weights, (truth.objects == 0) | (sightings.count("1") > 1))


def test_a_velocity_is_not_trusted_for_long():
    moments = [(step, moment(step, step < 2, dt=0.5)[1]) for step in range(4)]
    assert not dict(with_hindsight(moments))[3].objects.any()


def test_a_post_that_a_mover_took_along_stands_still_again():
    truths, moments = map(list, zip(*(moment(step, True) for step in range(7)), strict=True))
    real, truth = moments[3].pillars.counts > 0, truths[3]
    taken = truth._replace(flow=real[..., None] * truth.flow[truth.objects > 0][0], objects=7 * real)
    moments[3] = replace(moments[3], labels=taken)
    labels = dict(with_hindsight(enumerate(moments)))[3]
    np.testing.assert_array_equal(labels.objects, truth.objects)
    np.testing.assert_allclose(labels.flow, truth.flow, atol=1e-6)
