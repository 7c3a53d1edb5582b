"""The figures of docs/performance-estimator.md, which hold the weights of the evidence in place."""

import numpy as np

from experiments.benchmarks.estimator import score_logs
from spflow_jax import Stream, estimate, read_cloud
from spflow_jax.logs.stream import track_log


def test_stored_logs_reach_their_figures(real_data):
    figures = score_logs(real_data / "logs", "stored")
    assert figures["Normalised"] < 0.095 and figures["Vehicles"] < 0.066
    assert figures["Vehicles found"] > 0.97 and figures["Pedestrians found"] > 0.85
    assert figures["False movers"] < 0.02 and figures["Id changes"] < 0.005


def test_a_stream_finds_a_car_as_it_sets_off(real_data):
    log, stream = real_data / "logs/lyft_early", Stream(dt=0.2)
    results = {index - 1: stream.push(log / f"scans/{index:06d}.laz") for index in range(34, 45)}
    for index, car in ((38, 29), (43, 6)):
        truth = np.load(log / f"truth/{index:06d}.npz")
        assert results[index].moving[truth["instance"] == car].mean() > 0.9


def test_a_stored_log_finds_a_slow_walker_indoors_and_the_floor(real_data):
    files = sorted((real_data / "unlabelled/indoor_people").iterdir())
    for file, (result, _) in zip(files, track_log((file, None, None) for file in files), strict=False):
        points = read_cloud(file).points
        assert result.ground.sum() > 200 and (points[result.ground] @ result.up).max() < -0.4
        walker = (np.hypot(*(points[:, :2] - (-1.75, -1.15)).T) < 0.6) & (points[:, 2] < 1.2)
        # By its centroid over the six sweeps.
        assert np.linalg.norm(np.median(result.velocity[walker, :2], axis=0) - (0, -0.28)) < 0.2


def test_a_single_scan_line_keeps_the_sensor_on_the_ground(real_data):
    case = np.load(real_data / "hard/rosette_one_line.npz")
    result = estimate(case["source"], case["target"], dt=float(case["dt"]))
    np.testing.assert_allclose(result.ego_motion, case["ego_motion"], atol=0.03)
