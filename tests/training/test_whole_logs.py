"""Training SweepFlow: the data set of whole logs, its tiles, and the closing report."""

import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from spflow_jax import SpflowError, estimate
from spflow_jax.cli import main
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.synthetic import generate_log
from spflow_jax.models.checkpoints.network import SHIPPED_SWEEP_WEIGHTS, read_weights
from spflow_jax.models.graph import stack
from spflow_jax.models.sweep_flow.network import flattened
from spflow_jax.training import sweeps
from spflow_jax.training.checks import check_plugins
from spflow_jax.training.config_files import load_config
from spflow_jax.training.distillation import load_dataset
from spflow_jax.training.pipeline import example_maker
from spflow_jax.training.report import Tally, verdict
from spflow_jax.training.step import batch_gradients
from spflow_jax.training.tiles import tile_example
from tfds_builders.whole_logs import Sweeps


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    for index, sweep in enumerate(generate_log(10_001, 7, rate=10, beams=32, columns=600, speed=6)):
        np.save(folder / f"{index}.npy", sweep.cloud.points)
    return folder


def dataset_of(folder):
    return load_dataset(DatasetConfig("sweeps", str(folder), teacher="rigid"), "train")


def test_held_out_pairs_end_each_log_and_share_no_scan_with_training(tmp_path):
    for name, scans in (("long", 41), ("short", 21)):
        (tmp_path / name).mkdir()
        for index in range(scans):
            np.save(tmp_path / name / f"{index}.npy", np.random.default_rng(index).normal(size=(100, 3)))
    for holdout, held in ((6, (4, 2)), (1000, (8, 4))):
        found = Sweeps.find_splits(DatasetConfig("sweeps", str(tmp_path), holdout))
        for train, validation, count, pairs in zip(*found.values(), held, (40, 20), strict=True):
            assert validation.pairs == range(pairs - count, pairs)
            assert train.pairs == range(pairs - count - 1)


def test_a_log_is_labelled_once_wherever_it_lies_and_again_if_its_cache_is_damaged(
    log, tmp_path, monkeypatch
):
    first, builds, label = dataset_of(log), [], sweeps._label_log
    expected = np.array(first[2].labels.flow)
    monkeypatch.setattr(sweeps, "_label_log", lambda *given: builds.append(1) or label(*given))
    assert dataset_of(shutil.copytree(log, tmp_path / "moved")).fingerprint == first.fingerprint
    assert not builds
    first.stems[2].with_suffix(".source.npy").write_bytes(b"")
    np.testing.assert_array_equal(dataset_of(log)[2].labels.flow, expected)
    assert builds == [1]


def test_generated_logs_join_training_but_never_stand_in_for_the_users(log, tmp_path):
    found = Sweeps.find_splits(DatasetConfig("sweeps", str(log), holdout=1, generated=2))
    assert [len(found[split]) for split in ("train", "validation")] == [3, 1]
    for index in range(3):
        np.save(tmp_path / f"{index}.npy", np.random.default_rng(index).uniform(-30, 30, (2000, 3)))
    with pytest.raises(SpflowError, match="could label no pair"):
        load_dataset(DatasetConfig("sweeps", str(tmp_path), teacher="rigid", generated=1), "train")


def test_a_damaged_scan_costs_only_its_own_two_pairs(log, tmp_path, caplog):
    (shutil.copytree(log, tmp_path / "log") / "2.npy").write_bytes(b"broken")
    assert [stem.name for stem in dataset_of(tmp_path / "log").stems] == ["0", "3", "4", "5"]
    assert "Left out 2 of 6 pairs" in caplog.text


def test_labels_of_augmented_tiles_carry_movers_onto_the_target(log):
    dataset, gaps = dataset_of(log), []
    for seed in range(12):
        tile = tile_example(
            dataset[seed % len(dataset)], np.random.default_rng(seed), tiles=2, movers=1, zoom=0.15
        )
        moves = tile.labels.any(axis=1) & (flattened(tile.extras.weights[..., None])[:, 0] > 0)
        start, flow = tile.source.points[moves, None], tile.labels[moves, None]
        gaps.append(
            [np.linalg.norm(start + s * flow - tile.target.points, axis=-1).min(1).mean() for s in (0, 1)]
        )
    at_rest, moved = np.mean(gaps, axis=0)
    assert moved < 0.7 * at_rest


def test_the_papers_loop_trains_the_same_network_and_sees_no_teacher(log):
    config = load_config("improved", [f"data.raw={log}", "data.generated=0", "loss.kind=pseudo"])
    example = example_maker(dataset_of(log), config, "flu")(0, np.random.default_rng(0))
    assert example.labels is None and example.extras is None
    variables = read_weights(SHIPPED_SWEEP_WEIGHTS).variables
    gradients, _, metrics = jax.eval_shape(
        lambda batch: batch_gradients(variables, batch, config, False), stack([example])
    )
    assert jax.tree.structure(gradients) == jax.tree.structure(variables["params"])
    assert "labelled" in metrics


def test_improved_tunes_the_shipped_network_and_ends_with_a_report(log, tmp_path, capsys):
    run = tmp_path / "run"
    settings = [f"data.raw={log}", f"output={run}", "train.steps=2", "train.batch_size=2"]
    settings.append("data.generated=0")
    assert main(["train", "--config", "improved", *settings]) == 0
    report = (run / "report.md").read_text()
    assert report in capsys.readouterr().out
    assert all(words in report for words in ("Shipped network", "New network", "Teacher", "did not help"))
    with Image.open(run / "report.png") as picture:
        assert picture.width > 2.5 * picture.height
    scores = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert scores["validation/iou"] > 0.6
    new, old = (estimate(log / "0.npy", log / "1.npy", "network", path) for path in (run, None))
    assert 0 < np.nanmean(np.abs(new.flow - old.flow)) < 1e-3


@pytest.mark.parametrize(
    ("after", "motion", "words"),
    [
        ((7, 8, 7, 8), 50, "helped: the error is 25% lower"),
        ((2, 16, 3, 15), 50, "did not help: the error is 10% lower than the shipped network's, which may be"),
        ((9.9, 9.9, 9.9, 9.9), 50, "did not help"),
        ((12, 12, 12, 12), 50, "did not help: the error is 20% higher"),
        ((1, 1, 1, 1), 0, "cannot tell"),
    ],
)
def test_only_a_clear_gain_counts_as_help(after, motion, words):
    old, new = ([Tally(error, 0, motion, 0, 0, 0, 0, 0) for error in errors] for errors in ([10] * 4, after))
    assert words in verdict(old, new)


def test_a_gain_on_movers_that_is_lost_on_the_rest_is_explained():
    old, new, worse = ([Tally(10, on_movers, 50, 0, 0, 0, 0, 0)] * 4 for on_movers in (8, 6, 9))
    assert "did not help" in verdict(old, new) and "movers it is 25% lower" in verdict(old, new)
    assert "Use the shipped one" in verdict(old, worse)


@pytest.mark.parametrize(
    ("name", "setting"), [("improved", "data.name=synthetic"), ("slim", "data.name=sweeps")]
)
def test_tiles_and_pairs_do_not_mix(name, setting):
    with pytest.raises(SpflowError, match="only together"):
        check_plugins(load_config(name, [setting]))
