import subprocess
import sys

import numpy as np
import pytest
import trimesh

from spflow_jax import estimate, read_cloud, sequences
from spflow_jax.cli import main
from spflow_jax.data.synthetic import make_scene

STEP = np.array([-0.6, 0.1, 0.0])
NAMES = ("8", "9", "10", "11", "12")


def spflow(*words):
    return main([str(word) for word in words])


def outputs(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def drive(tmp_path):
    """A still scene that slides by STEP a scan. Each scan has its own points and count."""
    points, rng = make_scene(0, "shapes").source.points, np.random.default_rng(0)
    (tmp_path / "drive").mkdir()
    for index, name in enumerate(NAMES):
        np.save(tmp_path / "drive" / f"{name}.npy", rng.permutation(points)[: 2000 + index] + index * STEP)
    return tmp_path / "drive"


@pytest.fixture
def calls(monkeypatch):
    """The keywords of each estimate that a sequence asks for."""
    seen = []

    def spy(*clouds, **options):
        seen.append(options)
        return estimate(*clouds, **options)

    monkeypatch.setattr(sequences, "estimate", spy)
    return seen


def test_every_output_format_holds_the_estimate_row_for_row(drive, tmp_path):
    source, target = (np.load(drive / name) + np.array([5e5, 4e6, 0]) for name in ("8.npy", "9.npy"))
    source[3] = np.nan
    np.savez(tmp_path / "a.npz", points=source, colors=np.tile(np.uint8([255, 51, 0]), (len(source), 1)))
    np.savetxt(tmp_path / "b.xyz", target)
    expected = estimate(source, target)
    assert np.isnan(expected.flow[3]).all() and np.nanmean(np.abs(expected.flow - STEP)) < 0.03
    for kind in ("npz", "ply", "csv"):
        path = tmp_path / "new" / f"flow.{kind.upper()}"
        assert spflow("estimate", tmp_path / "a.npz", tmp_path / "b.xyz", "-o", path) == 0
        np.testing.assert_array_equal(read_cloud(path).points, source)
    stored = np.load(tmp_path / "new/flow.NPZ")
    assert stored["flow"].dtype == np.float32 and stored["format_version"] == 1
    for name in set(stored) - {"points", "format_version"}:
        np.testing.assert_array_equal(stored[name], getattr(expected, name))
    table = np.genfromtxt(tmp_path / "new/flow.CSV", delimiter=",", names=True)
    vertices = trimesh.load(tmp_path / "new/flow.PLY", process=False).metadata["_ply_raw"]["vertex"]["data"]
    for rows in (table, vertices):
        flow = np.column_stack([rows[f"flow_{axis}"] for axis in "xyz"])
        np.testing.assert_array_equal(flow.astype(np.float32), expected.flow)
        np.testing.assert_array_equal(rows["object_id"], expected.object_id)
        assert (rows["green"] == 51).all()


def test_a_known_motion_is_used_as_given(drive, tmp_path):
    motion = np.eye(4)
    motion[:3, 3] = 1, 2, 3
    np.savetxt(tmp_path / "motion.txt", motion)
    np.save(tmp_path / "poses.npy", [motion, np.eye(4)])
    for option, name in (("--ego-motion", "motion.txt"), ("--poses", "poses.npy")):
        output = tmp_path / f"{name}.npz"
        spflow(
            "estimate",
            drive / "8.npy",
            drive / "9.npy",
            "-o",
            output,
            "--method=zero",
            option,
            tmp_path / name,
        )
        np.testing.assert_allclose(np.load(output)["flow"], np.tile([1, 2, 3], (2000, 1)), atol=1e-4)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("drive/8.npy drive/7.npy -o old.npz", "7.npy does not exist"),
        ("drive/8.npy empty.npy -o old.npz", "empty.npy. The target has no points"),
        ("drive/8.npy drive/9.npy -o old.npz --method rigd", "'rigid'"),
        ("drive/8.npy drive/9.npy -o flow.las", ".npz, .ply or .csv"),
        ("old.npz drive/9.npy -o drive/../old.npz", "one of the inputs"),
        ("drive/8.npy -o old.npz", "not a folder"),
        ("drive -o old.npz", "is a file"),
        ("drive -o drive", "would mix"),
        ("drive -o flows --scale 0", "scale is 0"),
        ("drive -o flows --axes xyz", "not a frame"),
        ("drive -o flows --checkpoint nowhere", "nowhere"),
        ("nothing -o flows", "holds 0 cloud files"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(drive, tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    np.savez("old.npz", points=np.eye(3))
    np.save("empty.npy", np.zeros((0, 3)))
    (tmp_path / "nothing").mkdir()
    before = outputs(tmp_path), outputs(drive)
    assert spflow("estimate", *words.split()) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message
    assert (outputs(tmp_path), outputs(drive)) == before


def test_a_failed_write_leaves_the_old_output_whole(drive, tmp_path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "flow.npz").write_text("old")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    assert spflow("estimate", drive / "8.npy", drive / "9.npy", "-o", tmp_path / "flow.npz") == 1
    assert list(outputs(tmp_path)) == ["flow.npz"] and (tmp_path / "flow.npz").read_text() == "old"


def test_a_sequence_runs_in_natural_order_from_the_previous_motion(drive, tmp_path, calls):
    assert spflow("estimate", drive, "-o", tmp_path / "flows") == 0
    assert set(outputs(tmp_path / "flows")) == {f"{name}.npz" for name in NAMES[:-1]}
    stored = [np.load(tmp_path / "flows" / f"{name}.npz") for name in NAMES[:-1]]
    for index, arrays in enumerate(stored):
        assert len(arrays["flow"]) == 2000 + index and np.abs(arrays["flow"] - STEP).mean() < 0.03
    guesses = [call["initial_motion"] for call in calls]
    assert guesses == [None, *(arrays["ego_motion"].tolist() for arrays in stored[:-1])]


@pytest.mark.parametrize("kind", ["npz", "csv"])
def test_a_stopped_sequence_resumes_to_the_same_flow(drive, tmp_path, calls, monkeypatch, kind):
    def stop_at_the_third(path, *content):
        if path.stem == "10":
            (path.parent / f".10.1.partial.{kind}").touch()
            raise KeyboardInterrupt
        write(path, *content)

    write, flows = sequences.write_flow, tmp_path / "flows"
    spflow("estimate", drive, "-o", tmp_path / "unbroken", "--format", kind)
    with monkeypatch.context() as patch:
        patch.setattr(sequences, "write_flow", stop_at_the_third)
        assert spflow("estimate", drive, "-o", flows, "--format", kind) == 130
    assert spflow("estimate", drive, "-o", flows, "--format", kind) == 0
    assert len(calls) == 4 + 3 + 2
    assert [call["initial_motion"] for call in calls[-2:]] == [call["initial_motion"] for call in calls[2:4]]
    assert set(outputs(flows)) == set(outputs(tmp_path / "unbroken"))
    for name in outputs(flows):
        assert (flows / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


def test_only_stale_outputs_are_made_again(drive, tmp_path):
    def remade(method="zero"):
        report = sequences.estimate_sequence(drive, tmp_path / "flows", method)
        return [path.stem for path in report.written]

    assert len(remade()) == 4 and remade() == []
    np.save(drive / "10.npy", np.load(drive / "10.npy")[:-1])
    assert remade() == ["9", "10"]
    (tmp_path / "flows/8.npz").write_text("damaged")
    (tmp_path / "flows/11.npz").unlink()
    assert remade() == ["8", "11"]
    assert len(remade("icp")) == 4


@pytest.mark.parametrize("points", [None, np.full((5, 3), np.nan), np.full((5, 3), 3e38)])
def test_a_bad_scan_is_named_and_its_gap_is_not_bridged(drive, tmp_path, capsys, points):
    (drive / "10.npy").write_bytes((drive / "10.npy").read_bytes()[:999])
    if points is not None:
        np.save(drive / "10.npy", points)
    assert spflow("estimate", drive, "-o", tmp_path / "flows") == 1
    assert "10.npy" in capsys.readouterr().err.splitlines()[-1]
    assert set(outputs(tmp_path / "flows")) == {"8.npz", "11.npz"}


def test_an_unrelated_scan_is_reported_and_gives_no_starting_guess(drive, tmp_path, capsys, calls):
    np.save(drive / "8.npy", make_scene(1, "street").source.points)
    for _ in range(2):
        spflow("estimate", drive, "-o", tmp_path / "flows")
        assert "Poor fit from: 8.npy\n" in capsys.readouterr().out
    assert np.load(tmp_path / "flows/8.npz")["poor_fit"] and calls[1]["initial_motion"] is None


def test_a_sequence_follows_known_poses(drive, tmp_path):
    poses = np.tile(np.eye(4), (5, 1, 1))
    poses[:, 0, 3] = 0, 1, 3, 6, 10
    np.savetxt(drive / "poses.txt", poses[:, :3].reshape(5, 12))
    assert spflow("estimate", drive, "-o", tmp_path, "--method=zero", "--poses", drive / "poses.txt") == 0
    steps = [np.load(tmp_path / f"{name}.npz")["flow"].mean(0) for name in NAMES[:-1]]
    np.testing.assert_allclose(steps, [[-step, 0, 0] for step in (1, 2, 3, 4)], atol=1e-3)


def test_a_second_process_compiles_nothing_and_imports_no_trainer(drive, tmp_path):
    script = """
import sys
from numba.core import event
from spflow_jax.cli import main
with event.install_recorder("numba:compile") as compilations:
    assert main(sys.argv[1:]) == 0
print(len(compilations.buffer), sorted({"jax", "tensorflow_datasets", "matplotlib"} & set(sys.modules)))
"""
    spflow("estimate", drive / "8.npy", drive / "9.npy", "-o", tmp_path / "first.npz")
    command = [sys.executable, "-c", script, "estimate", drive, "-o", tmp_path / "flows"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("\n0 []\n")
