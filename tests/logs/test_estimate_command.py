"""`spflow estimate` with the real estimator."""

import subprocess
import sys

import numpy as np
import pytest
import trimesh
from known_logs import contents, spflow

from spflow_jax import SpflowError, estimate, estimate_log, read_cloud
from spflow_jax.data.synthetic import make_scene
from spflow_jax.logs import run

STEP = np.array([-0.6, 0.1, 0.0])
NAMES = ("8", "9", "10", "11", "12")


@pytest.fixture
def slide(tmp_path):
    """A still scene that slides by STEP a scan. Each scan has its own points and count."""
    points, rng = make_scene(0, "shapes").source.points, np.random.default_rng(0)
    (tmp_path / "slide").mkdir()
    for index, name in enumerate(NAMES):
        np.save(tmp_path / "slide" / f"{name}.npy", rng.permutation(points)[: 2000 + index] + index * STEP)
    return tmp_path / "slide"


def test_every_output_format_holds_the_estimate_row_for_row(slide, tmp_path):
    source, target = (np.load(slide / name) + np.array([5e5, 4e6, 0]) for name in ("8.npy", "9.npy"))
    source[3] = np.nan
    np.savez(tmp_path / "a.npz", points=source, colors=np.tile(np.uint8([255, 51, 0]), (len(source), 1)))
    np.savetxt(tmp_path / "b.xyz", target)
    expected = estimate(source, target, dt=0.2)
    assert np.isnan(expected.flow[3]).all() and np.nanmean(np.abs(expected.flow - STEP)) < 0.03
    for kind in ("npz", "ply", "csv"):
        path = tmp_path / "new" / f"flow.{kind.upper()}"
        assert spflow("estimate", tmp_path / "a.npz", tmp_path / "b.xyz", "-o", path, "--dt", 0.2) == 0
        np.testing.assert_array_equal(read_cloud(path).points, source)
    stored = np.load(tmp_path / "new/flow.NPZ")
    assert stored["flow"].dtype == np.float32 and stored["format_version"] == 1 and stored["dt"] == 0.2
    for name in {*stored, "velocity"} - {"points", "format_version", "objects"}:
        np.testing.assert_array_equal(stored[name], getattr(expected, name))
    table = np.genfromtxt(tmp_path / "new/flow.CSV", delimiter=",", names=True)
    vertices = trimesh.load(tmp_path / "new/flow.PLY", process=False).metadata["_ply_raw"]["vertex"]["data"]
    for rows in (table, vertices):
        for name in ("flow", "velocity"):
            vectors = np.column_stack([rows[f"{name}_{axis}"] for axis in "xyz"])
            np.testing.assert_array_equal(vectors.astype(np.float32), getattr(expected, name))
        np.testing.assert_array_equal(rows["object_id"], expected.object_id)
        assert (rows["green"] == 51).all()


@pytest.mark.parametrize("option", ["--ego-motion", "--poses"])
def test_a_known_motion_reaches_the_estimator(slide, tmp_path, option):
    motion = np.eye(4)
    motion[:3, 3] = STEP
    np.save(tmp_path / "given.npy", motion if option == "--ego-motion" else [motion, np.eye(4)])
    scans, output = (slide / "8.npy", slide / "9.npy"), tmp_path / "flow.npz"
    assert spflow("estimate", *scans, "-o", output, "--method=zero", option, tmp_path / "given.npy") == 0
    np.testing.assert_allclose(np.load(output)["flow"], np.tile(STEP, (2000, 1)), atol=0.05)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("slide/8.npy slide/7.npy -o new.npz", "7.npy does not exist"),
        ("slide/8.npy empty.npy -o new.npz", "no points"),
        ("slide/8.npy slide/9.npy -o new.npz --method rigd", "'rigid'"),
        ("slide/8.npy slide/9.npy -o flow.las", ".npz, .ply or .csv"),
        ("slide/8.npy slide/9.npy -o flow.ply --format compact", "does not end with .npz"),
        ("slide/8.npy slide/9.npy -o new.npz --map map.ply", "--map is for logs"),
        ("slide/8.npy slide/9.npy -o scan.npz", "spflow did not write it"),
        ("slide/8.npy slide/9.npy -o scan.csv", "spflow did not write it"),
        ("scan.npz slide/9.npy -o slide/../scan.npz", "one of the inputs"),
        ("slide/8.npy -o flows", "8.npy"),
        ("slide -o scan.npz", "is a file"),
        ("slide -o slide", "would mix"),
        ("slide -o flows --scale 0", "scale is 0"),
        ("slide -o flows --axes xyz", "not a frame"),
        ("slide -o flows --checkpoint nowhere", "nowhere"),
        ("slide -o flows --map map.obj", ".ply, .pcd"),
        ("slide -o flows --format ply --map flows/9.ply", "name of a flow file"),
        ("slide -o flows --jobs 0", "1 or more"),
        ("slide -o gs://bucket/flows", "Mount the bucket"),
        (". -o s3://bucket/flows", "Mount the bucket"),
        ("slide/8.npy slide/9.npy -o gs://bucket/flow.npz", "Mount the bucket"),
        ("nothing -o flows", "holds 0 cloud files"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(slide, tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    np.savez("scan.npz", points=np.eye(3))
    np.save("empty.npy", np.zeros((0, 3)))
    (tmp_path / "scan.csv").write_text("x,y,z\n1,2,3\n")
    (tmp_path / "nothing").mkdir()
    before = contents(tmp_path), contents(slide)
    assert spflow("estimate", *words.split()) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message
    assert (contents(tmp_path), contents(slide)) == before


def test_a_scale_is_refused_for_files_that_state_their_unit(slide, tmp_path, capsys):
    scans = [tmp_path / f"{name}.txt" for name in NAMES[:2]]
    for scan in scans:
        np.savetxt(scan, 1000 * np.load(slide / f"{scan.stem}.npy"), header="x (mm), y (mm), z (mm)")
    for words in (("estimate", *scans, "-o", "flow.npz"), ("estimate", tmp_path, "-o", "flows")):
        assert spflow(*words[:-1], tmp_path / words[-1], "--scale", 0.001) == 1
        assert "Leave out the scale" in capsys.readouterr().err
    with pytest.raises(SpflowError, match="Leave out the scale"):
        estimate(*scans, scale=0.001)


def test_a_missing_scan_is_bridged_and_the_log_runs_in_natural_order(slide, tmp_path):
    (slide / "11.npy").unlink()
    assert spflow("estimate", slide, "-o", tmp_path / "flows") == 0
    assert set(contents(tmp_path / "flows")) == {"8.npz", "9.npz", "10.npz", "poses.txt", "objects.csv"}
    for index, steps in enumerate((1, 1, 2)):
        stored = np.load(tmp_path / "flows" / f"{NAMES[index]}.npz")
        assert len(stored["flow"]) == 2000 + index and np.abs(stored["flow"] - steps * STEP).mean() < 0.03
        assert stored["dt"] == pytest.approx(0.1 * steps)
    positions = np.loadtxt(tmp_path / "flows/poses.txt")[:, 3::4]
    np.testing.assert_allclose(positions, -np.outer((0, 1, 2, 4), STEP), atol=0.05)


def test_a_stopped_log_resumes_to_the_same_bytes(drive, tmp_path, monkeypatch):
    def stop_at_the_eighth(path, *content, write=run.write_flow):
        if path.stem == "7":
            raise KeyboardInterrupt
        write(path, *content)

    assert spflow("estimate", drive, "-o", tmp_path / "unbroken") == 0
    with monkeypatch.context() as patch:
        patch.setattr(run, "write_flow", stop_at_the_eighth)
        assert spflow("estimate", drive, "-o", tmp_path / "flows") == 130
    (tmp_path / "flows/2.npz").unlink()
    assert spflow("estimate", drive, "-o", tmp_path / "flows") == 0
    assert contents(tmp_path / "flows") == contents(tmp_path / "unbroken")


def test_a_log_in_millimetres_is_measured_in_metres_or_asks_for_its_scale(slide, tmp_path):
    for scan in slide.iterdir():
        np.save(scan, 1000 * np.load(scan))
    [unscaled], [scaled] = (estimate_log(slide, tmp_path / "flows", scale=scale) for scale in (1, 0.001))
    assert "--scale" in str(unscaled) and "--scale" not in str(scaled)
    assert scaled.distance == pytest.approx(4 * np.linalg.norm(STEP), rel=0.02)


def test_an_unrelated_scan_is_reported(slide, tmp_path, capsys):
    np.save(slide / "8.npy", make_scene(1, "street").source.points)
    assert spflow("estimate", slide, "-o", tmp_path / "flows") == 0
    assert "Poor fit from: 8.npy\n" in capsys.readouterr().out
    assert np.load(tmp_path / "flows/8.npz")["poor_fit"]


def test_a_log_follows_known_poses(slide, tmp_path):
    poses = np.tile(np.eye(4), (5, 1, 1))
    poses[:, :3, 3] = -np.outer(range(5), STEP)
    np.savetxt(slide / "poses.txt", poses[:, :3].reshape(5, 12))
    assert spflow("estimate", slide, "-o", tmp_path, "--method=zero", "--poses", slide / "poses.txt") == 0
    steps = [np.load(tmp_path / f"{name}.npz")["flow"].mean(0) for name in NAMES[:-1]]
    np.testing.assert_allclose(steps, [STEP] * 4, atol=0.03)


def test_a_second_process_compiles_nothing_and_imports_no_trainer(slide, tmp_path):
    script = """
import sys
from numba.core import event
from spflow_jax.cli import main
with event.install_recorder("numba:compile") as compilations:
    assert main(sys.argv[1:]) == 0
print(len(compilations.buffer), sorted({"jax", "tensorflow_datasets", "matplotlib"} & set(sys.modules)))
"""
    spflow("estimate", slide, "-o", tmp_path / "first")
    command = [sys.executable, "-c", script, "estimate", slide, "-o", tmp_path / "flows"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("\n0 []\n")
