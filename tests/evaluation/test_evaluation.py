import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from raw_files import cloud, write_lidar_kitti, write_sweeps
from scipy.spatial.transform import Rotation

from spflow_jax.cli import main
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.metrics import accurate, flow_metrics
from spflow_jax.evaluation.scoring import evaluate, markdown_table
from spflow_jax.methods import estimation as methods
from spflow_jax.methods.baselines.zero import zero_flow
from tfds_builders import DatasetConfig, load


@pytest.mark.parametrize(
    ("length", "error", "strict", "relaxed", "outlier"),
    [
        (0, 0.04, 1, 1, 1),  # Accurate in metres, and an outlier relatively.
        (1, 0.04, 1, 1, 0),
        (1, 0.07, 0, 1, 0),
        (1, 0.11, 0, 0, 1),
        (4, 0.19, 1, 1, 0),
        (4, 0.35, 0, 1, 1),
        (0, 0, 1, 1, 0),
        (1, np.nan, 0, 0, 1),
    ],
)
def test_each_threshold(length, error, strict, relaxed, outlier):
    truth, flow = np.array([[length, 0, 0]]), np.array([[length, 0.6 * error, 0.8 * error]])
    assert flow_metrics(flow, truth) == pytest.approx((error, strict, relaxed, outlier), nan_ok=True)
    assert accurate(flow, truth).tolist() == [relaxed]


@pytest.mark.parametrize("seed", range(3))
def test_metrics_do_not_depend_on_the_frame(seed):
    truth = cloud(seed, 500, -1, 1)
    flow, turn = truth + cloud(seed + 9, 500, -0.1, 0.1), Rotation.random(random_state=seed).as_matrix()
    assert flow_metrics(flow @ turn, truth @ turn) == pytest.approx(flow_metrics(flow, truth))


def test_pairs_count_equally_whatever_their_size(tmp_path):
    for index, count in enumerate((10, 20, 30, 1000)):
        points = cloud(index, count)
        np.savez(tmp_path / f"{index}.npz", pc1=points, pc2=points, flow=np.tile([index, 0, 0], (count, 1)))
    dataset = load(DatasetConfig("lidar_kitti", str(tmp_path)))
    whole, part = evaluate(zero_flow, dataset), evaluate(zero_flow, dataset, limit=2)
    assert (whole.epe, whole.acc_strict, whole.pairs) == (1.5, 0.25, 4)
    assert (part.epe, part.pairs) == (1.0, 2)
    assert "4 of 142 pairs, 2 of them scored" in part.protocol


def test_kitti_o_scores_ten_centred_samplings_that_every_method_shares(tmp_path):
    source = cloud(0, 3000)
    np.savez(tmp_path / "0.npz", pos1=source, pos2=source[:100] + 1, gt=source)
    dataset, seen = load(DatasetConfig("kitti_o", str(tmp_path))), []

    def method(source, target):
        seen.append((source.points, target.points))
        return source.points

    first, second = evaluate(method, dataset), evaluate(method, dataset)
    assert (first, first.pairs, len(seen)) == (second, 1, 20)
    assert len({points.tobytes() for points, _ in seen}) == 10
    assert first.epe == pytest.approx(np.linalg.norm(source.mean(axis=0)), rel=0.01)
    points, target = seen[0]
    assert (len(np.unique(points, axis=0)), len(target), len(np.unique(target, axis=0))) == (2048, 2048, 100)
    np.testing.assert_allclose(points.mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(target.mean(axis=0), 1 + source[:100].mean(0) - source.mean(0), atol=0.3)


@pytest.mark.parametrize(
    ("flow", "cause"), [(np.zeros((1, 3)), "shape"), (np.full((60, 3), np.nan), "finite")]
)
def test_a_broken_method_is_not_scored(tmp_path, flow, cause):
    dataset = load(DatasetConfig("lidar_kitti", str(write_lidar_kitti(tmp_path))))
    with pytest.raises(SpflowError, match=f"000000.*{cause}"):
        evaluate(lambda source, target: flow, dataset)


def test_pairs_that_share_a_name_are_not_merged(tmp_path):
    dataset = load(DatasetConfig("lidar_kitti", str(write_lidar_kitti(tmp_path))))
    with pytest.raises(SpflowError, match="share a name"):
        evaluate(zero_flow, replace(dataset, names=("a", "b", "a")))


def test_a_name_in_a_table_stays_text():
    assert markdown_table(["Run", "EPE"], [["a|b", "1"]]).splitlines()[2] == r"| a\|b |   1 |"


def test_json_is_all_that_goes_to_standard_output(tmp_path):
    script = "import sys; from spflow_jax.cli import main; sys.exit(main())"
    words = ["evaluate", "lidar_kitti", "--raw", write_lidar_kitti(tmp_path), "--method", "zero", "--json"]
    result = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    scores = json.loads(result.stdout)
    assert scores["epe"] == pytest.approx(0.75**0.5)
    assert [scores[key] for key in ("acc_strict", "acc_relaxed", "outliers", "pairs")] == [0, 0, 1, 3]
    assert "every kept source point" in scores["protocol"]
    assert result.stderr.startswith("Data: lidar_kitti, test split, 3 of 142 pairs.\n")


def test_the_table_shows_zero_beside_a_method_that_was_told_the_axes(tmp_path, monkeypatch, capsys):
    asked = []
    monkeypatch.setattr(
        methods, "load_method", lambda *a: asked.append(a) or (lambda s, t: 0 * s.points + 0.5)
    )
    assert (
        main(["evaluate", "lidar_kitti", "--raw", str(write_lidar_kitti(tmp_path)), "--checkpoint", "run"])
        == 0
    )
    assert asked == [("network", "run", "luf")]
    rows = [line.replace("|", "").split()[:2] for line in capsys.readouterr().out.splitlines()[2:4]]
    assert rows == [["network", "0.000"], ["zero", "0.866"]]


def test_a_folder_can_be_prepared_and_not_scored(tmp_path, capsys):
    words = ["folder", "--raw", str(write_sweeps(tmp_path, "01234")), "--holdout", "1"]
    assert main(["prepare", *words]) == 0
    lines = [line.split(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert lines == ["folder, train split, 2 pairs", "folder, validation split, 1 pair"]
    assert main(["evaluate", *words, "--method", "zero"]) == 1
    assert "no true flow" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "epe", "count"),
    [("lidar_kitti", 1.02, "test split, 48 of"), ("ft3d_s", 0.861, "train split, 13 of")],
)
def test_zero_flow_has_its_known_error_on_real_data(real_data, name, epe, count):
    scores = evaluate(zero_flow, load(DatasetConfig(name, str(real_data / name))))
    assert scores.epe == pytest.approx(epe, abs=0.005)
    assert count in scores.protocol


def test_several_methods_share_one_table_and_each_scene_has_its_own_row(tmp_path, monkeypatch, capsys):
    errors = {"icp": 0.1, "fgr": 0.2, "a": 0.3, "b": 0.4}

    def load_method(name, checkpoint, axes):
        return lambda source, target: (
            np.full_like(source.points, 0.5) + np.array([errors[checkpoint or name], 0, 0])
        )

    monkeypatch.setattr(methods, "load_method", load_method)
    words = ["evaluate", "--method", "icp,fgr", "lidar_kitti", "--raw", str(write_lidar_kitti(tmp_path))]
    words += [
        "--checkpoint",
        "a",
        "--checkpoint",
        "b",
        "--per-scene",
        "--scene",
        "000002",
        "--scene",
        "000000",
    ]
    assert main(words) == 0
    lines = capsys.readouterr().out.splitlines()
    rows = dict([cell.strip() for cell in line.split("|")[1:3]] for line in lines if "|" in line)
    names = ("icp", "fgr", "network (a)", "network (b)", "zero", "000002, fgr", "000000, network (b)")
    assert [rows[name] for name in names] == ["0.100", "0.200", "0.300", "0.400", "0.866", "0.200", "0.400"]
    assert main([*words, "--json"]) == 0
    objects = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row["scenes"]["000002"]["epe"] for row in objects] == pytest.approx(list(errors.values()))
    assert main([*words, "--scene", "7"]) == 1
    assert "no scene '7'" in capsys.readouterr().err


def test_a_limit_builds_only_what_it_scores_and_samples_as_the_whole_split_does(tmp_path, capsys):
    for index in range(6):
        points = cloud(index, 3000)
        np.savez(tmp_path / f"{index}.npz", pos1=points, pos2=points, gt=points)
    whole = evaluate(zero_flow, load(DatasetConfig("kitti_o", str(tmp_path))))
    (tmp_path / "1.npz").write_text("A build that read this would report it.")
    words = ["kitti_o", "--raw", str(tmp_path), "--method", "zero", "--limit", "2", "--json", "--per-scene"]
    assert main(["evaluate", *words]) == 0
    output = capsys.readouterr()
    part = json.loads(output.out)
    assert part["scenes"] == {name: whole.scenes[name]._asdict() for name in ("0", "3")}
    assert "6 of 150 pairs, 2 of them scored" in part["protocol"]
    assert "Left out" not in output.err
