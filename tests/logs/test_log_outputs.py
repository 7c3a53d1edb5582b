"""The trajectory, the table of objects, the map and the summary, against a generated log's truth."""

import numpy as np
import pytest
from known_logs import Oracle, contents, spflow, street, true_result, write_log
from scipy.spatial import cKDTree

from experiments.benchmarks.bags import record_log
from spflow_jax import SpflowError, read_cloud
from spflow_jax.logs import run
from spflow_jax.logs.estimation import estimate_log
from spflow_jax.logs.results import read_results


def placed(pose, points):
    return points @ pose[:3, :3].T + pose[:3, 3]


def true_poses(sweeps):
    return np.linalg.solve(sweeps[0].pose, np.array([sweep.pose for sweep in sweeps]))


def test_evo_reads_the_trajectory(drive, tmp_path, oracle):
    evo = pytest.importorskip("evo.tools.file_interface")
    estimate_log(drive, tmp_path / "out")
    path = evo.read_kitti_poses_file(tmp_path / "out/poses.txt")
    assert path.check()[0]
    np.testing.assert_allclose(path.poses_se3, true_poses(street()), atol=1e-8)


@pytest.mark.parametrize("bad", [None, np.full((5, 3), np.nan), np.full((5, 3), 3e38), np.zeros((5, 3))])
def test_a_bad_scan_is_named_and_bridged_with_the_true_time_step(drive, tmp_path, oracle, capsys, bad):
    (drive / "5.npy").write_bytes((drive / "5.npy").read_bytes()[:999])
    if bad is not None:
        np.save(drive / "5.npy", bad)
    for _ in range(2):
        assert spflow("estimate", drive, "-o", tmp_path / "out") == 1
        assert "5.npy" in capsys.readouterr().err.splitlines()[-1]
    steps = {name: float(fields["dt"]) for name, fields in read_results(tmp_path / "out")}
    assert steps == pytest.approx({str(index): 0.1 for index in range(11) if index != 5} | {"4": 0.2})
    poses = np.loadtxt(tmp_path / "out/poses.txt").reshape(-1, 3, 4)
    np.testing.assert_allclose(poses, true_poses(street())[:, :3], atol=0.01)


def test_objects_are_listed_in_the_frame_of_the_given_poses(drive, tmp_path, oracle):
    sweeps, world = street(), np.array([[0, -1, 0, 5e5], [1, 0, 0, 4e6], [0, 0, 1, 0], [0, 0, 0, 1]])
    poses = np.array([world @ sweep.pose for sweep in sweeps])
    np.save(tmp_path / "poses.npy", poses)
    estimate_log(drive, tmp_path / "out", poses=tmp_path / "poses.npy", map=tmp_path / "map.ply")
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "out/poses.txt"), poses[:, :3].reshape(-1, 12), atol=1e-4
    )
    table = np.genfromtxt(tmp_path / "out/objects.csv", delimiter=",", names=True)
    expected = []
    for index, (sweep, pose) in enumerate(zip(sweeps[:-1], poses, strict=False)):
        for box in true_result(sweep, sweeps[index + 1]).objects:
            yaw, velocity = np.arctan2(pose[1, 0], pose[0, 0]), pose[:3, :3] @ box.velocity
            numbers = [*placed(pose, box.centre), *box.size, yaw, *velocity, np.linalg.norm(velocity)]
            expected.append(
                [sweep.time, box.id, *numbers, (sweep.moving & (sweep.instance == box.id)).sum(), index]
            )
    assert len(expected) > 20
    np.testing.assert_allclose(table.tolist(), expected, atol=2e-3)
    ground = placed(poses[0], sweeps[0].cloud.points[sweeps[0].ground])
    assert np.median(cKDTree(read_cloud(tmp_path / "map.ply").points).query(ground)[0]) < 0.005


def test_the_summary_names_the_poor_fits_on_every_run(drive, tmp_path, oracle, capsys):
    oracle.poor = (3, 10)
    for counts in ("11 written, 0", "0 written, 11"):
        assert spflow("estimate", drive, "-o", tmp_path / "out") == 0
        summary = capsys.readouterr().out
        assert counts in summary and "1.1 s, 8.8 m travelled" in summary
        assert "Poor fit from: 3.npy, 10.npy\n" in summary


def map_shares(folder, sweeps, monkeypatch, missed=(), poor=(), **options):
    """The shares of static points and of movers' points off the ground that lie within 0.15 m of the map."""
    oracle = Oracle(sweeps)
    oracle.missed, oracle.poor = missed, poor
    monkeypatch.setattr(run, "track_log", oracle)
    estimate_log(write_log(folder / "log", sweeps), folder / "out", map=folder / "map.ply", **options)
    tree = cKDTree(read_cloud(folder / "map.ply").points)
    points = np.concatenate(
        [placed(p, s.deskewed) for p, s in zip(true_poses(sweeps), sweeps[:-1], strict=False)]
    )
    heights = np.concatenate([placed(s.pose, s.deskewed)[:, 2] - s.pose[2, 3] for s in sweeps[:-1]])
    moving, ground = (
        np.concatenate([getattr(s, name) for s in sweeps[:-1]]) for name in ("moving", "ground")
    )
    near = tree.query(points)[0] < 0.15
    return near[~moving].mean(), near[moving & (heights > np.median(heights[ground]) + 0.4)].mean()


@pytest.mark.parametrize("missed", [(), (0, 1, 5, 6, 10)])
def test_the_map_keeps_the_static_scene_and_no_mover_even_where_it_was_missed(tmp_path, monkeypatch, missed):
    static, movers = map_shares(tmp_path, street(12, 32, 400), monkeypatch, missed)
    assert static > 0.97 and movers < 0.02


def test_the_map_has_the_movers_if_none_is_ever_found(tmp_path, monkeypatch):
    assert map_shares(tmp_path, street(), monkeypatch, range(12))[1] > 0.9


def test_a_scan_with_a_poor_fit_stays_out_of_the_map(drive, tmp_path, oracle):
    np.save(drive / "4.npy", np.load(drive / "4.npy") + np.float32([0, 0, 500]))
    oracle.poor = (4,)
    estimate_log(drive, tmp_path / "out", map=tmp_path / "map.ply")
    assert read_cloud(tmp_path / "map.ply").points[:, 2].max() < 100


def test_every_format_gives_the_same_results_and_map(drive, tmp_path, oracle):
    def results(kind, ending):
        estimate_log(drive, tmp_path / kind, format=kind, map=tmp_path / f"map.{ending}")
        return dict(read_results(tmp_path / kind)), read_cloud(tmp_path / f"map.{ending}").points

    expected, expected_map = results("npz", "ply")
    for kind, ending in (("ply", "pcd"), ("csv", "las"), ("compact", "laz")):
        found, found_map = results(kind, ending)
        assert cKDTree(found_map).query(expected_map)[0].max() < 0.1
        assert np.median(cKDTree(found_map).query(expected_map)[0]) < 0.001
        for name, fields in expected.items():
            for field in ("points", "flow", "moving", "object_id", "pose", "time"):
                np.testing.assert_allclose(found[name][field], fields[field], atol=1e-3)
    drive.rename(tmp_path / "moved")
    with pytest.raises(SpflowError, match="has moved or changed"):
        next(read_results(tmp_path / "compact"))
    assert estimate_log(tmp_path / "moved", tmp_path / "compact", format="compact")[0].written == 0
    assert next(read_results(tmp_path / "compact"))[0] == "0"


def test_a_recording_gives_the_results_of_its_folder_and_says_if_it_was_cut_short(tmp_path, capsys):
    log = write_log(tmp_path / "log", street()[:5])
    bag = record_log(log, tmp_path / "drive.bag", "bag")
    assert spflow("estimate", log, "-o", tmp_path / "folder") == 0
    assert (
        spflow("estimate", bag, "-o", tmp_path / "bag", "--format", "compact", "--map", tmp_path / "m.ply")
        == 0
    )
    pairs = list(zip(read_results(tmp_path / "folder"), read_results(tmp_path / "bag"), strict=True))
    assert len(pairs) == 4
    for (_, expected), (_, found) in pairs:
        np.testing.assert_allclose(found["flow"], expected["flow"], atol=0.001)
    bag.write_bytes(bag.read_bytes()[: bag.stat().st_size * 3 // 4])
    assert spflow("estimate", bag, "-o", tmp_path / "bag") == 0
    assert "cut short" in capsys.readouterr().out and len(contents(tmp_path / "bag")) == 2 + 2
