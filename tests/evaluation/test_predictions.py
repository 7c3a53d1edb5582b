"""Another tool's files, written from the raw files alone."""

import json

import numpy as np
import pytest
from raw_files import (
    AV2_POINTS,
    cloud,
    made,
    write_av2_log,
    write_corresponding,
    write_hdf5_scene,
    write_labelled_log,
    write_lidar_kitti,
)

from spflow_jax import estimate
from spflow_jax.cli import main
from spflow_jax.data.synthetic import make_scene
from spflow_jax.io.flows import write_flow
from spflow_jax.types import Cloud


def moving_cloud():
    """Some rows of it are past each cut, and two have no return."""
    points = cloud(0, 2500, -10, 45)
    points[3], points[4] = np.nan, 0
    return points, 0.01 * points[:, ::-1] + np.float32(0.3)


def archive(*keys):
    def write(raw):
        points, flow = moving_cloud()
        np.savez(made(raw / "000001.npz"), **dict(zip(keys, (points, points + flow, flow), strict=True)))
        return {"000001": flow}

    return write


def corresponding(folder, frame=(1, 1, 1)):
    def write(raw):
        points, flow = moving_cloud()
        sign = np.array([-1, 1, -1] if folder else [1, 1, 1], np.float32)
        write_corresponding(raw / folder / "000002", sign * points, sign * (points + flow))
        return {"000002": sign * flow * frame}

    return write


def av2(raw):
    write_av2_log(raw / "val/a")
    return {"a/0": np.outer(AV2_POINTS[:, 0] == 10, [0, 0.5, 0]) - [1, 0, 0]}


def crossing_car(dt):
    return dt * (np.outer(np.arange(60) < 10, [0, 2, 0]) - [5, 0, 0])


def logs(raw):
    write_labelled_log(raw / "a")
    return {"a/000000": crossing_car(0.2), "a/000001": crossing_car(0.4)}


def hdf5(raw):
    write_hdf5_scene(raw / "val/a.h5", (1, 2), labelled=[0])
    return {"a/1": crossing_car(0.1)}


def score(capsys, name, raw, folder):
    source = ["--raw", str(raw)] if name != "synthetic" else ["--scenes", "1", "--scene-points", "64"]
    status = main(["evaluate", name, *source, "--predictions", str(folder), "--json"])
    output = capsys.readouterr()
    return output.err if status else json.loads(output.out)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("lidar_kitti", archive("pc1", "pc2", "flow")),
        ("kitti_o", archive("pos1", "pos2", "gt")),
        ("kitti_t", archive("pos1", "pos2", "gt")),
        ("kitti_s", corresponding("")),
        ("ft3d_s", corresponding("val")),
        ("ft3d_s", corresponding("val", frame=(-1, 1, -1))),
        ("av2", av2),
        ("logs", logs),
        ("open_scene_flow", hdf5),
        ("synthetic", lambda raw: {"shapes_2": make_scene(2, "shapes", 64).flow}),
    ],
)
def test_perfect_predictions_score_zero_on_every_protocol(tmp_path, capsys, name, write):
    for scene, flow in write(tmp_path / "raw").items():
        np.savez(made(tmp_path / f"right/{scene}.npz"), flow=flow)
        np.save(made(tmp_path / f"off/{scene}.npy"), flow + np.array([0, 0.25, 0]))
    right, off = (score(capsys, name, tmp_path / "raw", tmp_path / folder) for folder in ("right", "off"))
    assert (right["epe"], right["acc_strict"]) == (pytest.approx(0, abs=1e-5), 1)
    assert off["epe"] == pytest.approx(0.25, abs=1e-5)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "has no 000001.npz or 000001.npy"),
        ({"000001.npy": np.zeros((59, 3))}, "59 rows, not 60"),
        ({"000001.npy": np.full((60, 3), "a")}, "numbers"),
        (
            {"000001.npy": np.zeros((60, 3)) + np.where(np.arange(60) < 2, np.nan, 0)[:, None]},
            "at 2 points",
        ),
        ({"000001.npy": np.zeros((60, 3)), "000001.npz": np.zeros((60, 3))}, "Remove one"),
    ],
)
def test_files_that_cannot_be_scored_are_named(tmp_path, capsys, files, cause):
    for name, flow in {"000000.npy": np.zeros((60, 3)), **files}.items():
        with made(tmp_path / "flows" / name).open("wb") as file:
            np.save(file, flow)
    message = score(capsys, "lidar_kitti", write_lidar_kitti(tmp_path / "raw", 2), tmp_path / "flows")
    assert cause in message and "000001" in message


def test_our_own_files_score_as_their_method_does(tmp_path, capsys):
    raw, output = write_lidar_kitti(tmp_path / "raw", 1), made(tmp_path / "flows/000000.npz")
    write_flow(output, Cloud(cloud(0)), estimate(cloud(0), cloud(0) + 0.5, "zero"))
    fields = dict(np.load(output))
    fields["flow"][:5] = np.nan  # As for the sensor's own vehicle.
    np.savez(output, **fields)
    assert score(capsys, "lidar_kitti", raw, output.parent)["epe"] == pytest.approx(0.75**0.5)


def test_the_true_flow_of_real_files_scores_zero(real_data, tmp_path, capsys):
    for path in (real_data / "lidar_kitti").glob("*.npz"):
        np.save(tmp_path / path.stem, np.load(path)["flow"])
    scores = score(capsys, "lidar_kitti", real_data / "lidar_kitti", tmp_path)
    assert (scores["epe"], scores["pairs"]) == (0, 48)
