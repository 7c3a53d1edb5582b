"""Whole runs: resuming, surviving and refusing."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from importlib.metadata import version

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from jax.flatten_util import ravel_pytree
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import SETTINGS, tiny_config

from spflow_jax import SpflowError, estimate
from spflow_jax.axes import conversion
from spflow_jax.data.synthetic import make_scene
from spflow_jax.evaluation.scoring import evaluate
from spflow_jax.methods.network import load_network
from spflow_jax.models.checkpoints import load_checkpoint
from spflow_jax.models.checkpoints.network import SHIPPED_WEIGHTS
from spflow_jax.models.checkpoints.store import read_description, saved_steps
from spflow_jax.training import loop
from spflow_jax.training.config_files import load_config
from spflow_jax.training.distillation import load_dataset
from spflow_jax.training.folder import claim
from spflow_jax.training.loop import train
from spflow_jax.training.records import read_rows


def weights(run):
    return np.array(ravel_pytree(load_checkpoint(run).variables)[0])


def untimed_rows(run):
    timed = ("seconds", "pairs_per_second")
    return [{k: v for k, v in row.items() if k not in timed} for row in read_rows(run / "metrics.jsonl")]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def launch(output, *overrides, devices=2):
    command = [sys.executable, "-m", "spflow_jax", "train", "--config", "kitti_small", *SETTINGS]
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        [*command, f"output={output}", *overrides], env=environment, stderr=subprocess.PIPE, text=True
    )


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("finished")
    extras = "validation.every=2 validation.pairs=2 validation.final_test=true train.profile_steps=1"
    train(tiny_config(f"output={run}", *extras.split()))
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_what_a_run_leaves(finished):
    rows = read_rows(finished / "metrics.jsonl")
    steps = [row for row in rows if "loss" in row]
    assert [row["step"] for row in steps] == [1, 2, 3, 4]
    assert np.diff([row["seconds"] for row in steps]).min() > 0
    assert [step.name for step in saved_steps(finished)] == ["2", "4"]
    best = min((row for row in rows if "validation/epe" in row), key=lambda row: row["validation/epe"])
    np.testing.assert_array_equal(
        weights(finished / "best.npz"), weights(finished / f"checkpoints/{best['step']}")
    )
    assert (finished / "picture.png").read_bytes().startswith(b"\x89PNG")
    board = EventAccumulator(str(finished / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("loss")] == [row["loss"] for row in rows if "loss" in row]
    assert board.Scalars("validation/label_epe")
    assert board.Images("flow")[-1].encoded_image_string == (finished / "picture.png").read_bytes()
    assert list((finished / "profile").rglob("*.xplane.pb"))
    scores, test = (
        json.loads((finished / "test_scores.json").read_text()),
        load_dataset(tiny_config().data, "test"),
    )
    assert scores["network"]["epe"] == pytest.approx(evaluate(load_network(finished), test).epe)
    assert (scores["step"], scores["version"]) == (4, version("spflow-jax"))
    assert read_description(finished / "checkpoints/4")["version"] == scores["version"]
    assert f"Version: {scores['version']}" in (finished / "config.yaml").read_text()


@pytest.mark.parametrize(("keep", "kept"), [("1", ["6"]), ("null", ["2", "4", "6"])])
def test_the_number_of_checkpoints_is_a_setting(run, keep, kept):
    train(tiny_config(f"output={run}", "train.steps=6", f"train.keep_checkpoints={keep}"))
    assert [step.name for step in saved_steps(run)] == kept


def test_a_batch_of_one_pair_trains(tmp_path):
    process = launch(tmp_path, "train.batch_size=1", "loss.kind=supervised", devices=1)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert [row["step"] for row in untimed_rows(tmp_path)] == [1, 2, 3, 4]


@pytest.mark.parametrize("units", [100, 1000])
def test_centimetres_and_millimetres_are_refused(tmp_path, units):
    for name, cloud in zip("01", make_scene(1, "street", 512), strict=False):
        np.save(tmp_path / name, cloud.points * units)
    settings = ["data.remove_ground=false", f"data.raw={tmp_path}", f"output={tmp_path}/.run"]
    with pytest.raises(SpflowError, match="millimetres or centimetres"):
        train(load_config("kitti_small", settings))


def test_a_run_in_which_no_point_gets_a_label_stops(tmp_path, monkeypatch):
    def apart(*given):
        for batch in real(*given):
            yield batch._replace(target=batch.target._replace(points=batch.target.points + 500))

    real = loop.batches
    monkeypatch.setattr(loop, "batches", apart)
    with pytest.raises(SpflowError, match="No point has had a pseudo label for 10 steps"):
        train(tiny_config(f"output={tmp_path}", "train.steps=50", "train.checkpoint_every=50"))
    assert not saved_steps(tmp_path)


def test_a_bucket_is_not_taken_for_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SpflowError, match="outputs are local paths"):
        train(tiny_config("output=gs://bucket/run"))
    assert not any(tmp_path.iterdir())


def test_removing_true_flow_changes_no_weight(finished, tmp_path, monkeypatch):
    load = loop.load_dataset
    monkeypatch.setattr(loop, "load_dataset", lambda *given: replace(load(*given), has_flow=False))
    train(tiny_config(f"output={tmp_path}", "validation.every=4", "validation.pairs=1"))
    assert "validation/epe" not in read_rows(tmp_path / "metrics.jsonl")[-1]
    np.testing.assert_array_equal(weights(tmp_path), weights(finished))


def test_a_run_killed_in_a_save_and_then_terminated_ends_as_an_unbroken_one(tmp_path):
    broken, endless = tmp_path / "broken", "train.steps=100000"
    process = launch(broken, endless)
    wait_for(lambda: saved_steps(broken) and any(broken.glob("checkpoints/*tmp*")), process)
    process.kill()
    process.communicate()

    rows = len(untimed_rows(broken))
    process = launch(broken, endless, "train.checkpoint_every=100000")
    wait_for(lambda: len(untimed_rows(broken)) > rows, process)
    process.terminate()
    assert "Stopped and saved" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    stopped = untimed_rows(broken)[-1]["step"]
    assert saved_steps(broken)[-1].name == str(stopped)

    for folder in (broken, tmp_path / "unbroken"):
        train(tiny_config(f"output={folder}", f"train.steps={stopped + 3}", "train.checkpoint_every=1000"))
    np.testing.assert_array_equal(weights(broken), weights(tmp_path / "unbroken"))
    assert untimed_rows(broken) == untimed_rows(tmp_path / "unbroken")


def test_two_hosts_train_as_one_and_one_resumes(finished, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = (f"hosts.coordinator={address}", "hosts.count=2", "train.steps=2")
    processes = [launch(tmp_path, *shared, f"hosts.index={index}", devices=2) for index in range(2)]
    try:
        for process in processes:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()
    train(tiny_config(f"output={tmp_path}"))
    ours, expected = (
        [row["loss"] for row in untimed_rows(run) if "loss" in row] for run in (tmp_path, finished)
    )
    np.testing.assert_allclose(ours, expected, rtol=1e-3)


def test_a_non_finite_loss_stops_and_the_checkpoint_stays(run, finished, monkeypatch):
    def poisoned(*given):
        for batch in real(*given):
            yield batch._replace(source=batch.source._replace(points=batch.source.points * np.nan))

    real = loop.batches
    monkeypatch.setattr(loop, "batches", poisoned)
    with pytest.raises(SpflowError, match=r"step 5: the loss is not finite.*step 4 is kept"):
        train(tiny_config(f"output={run}", "train.steps=6"))
    np.testing.assert_array_equal(weights(run), weights(finished))


@pytest.mark.parametrize("stage", ["async_save", "finalize"])  # In the foreground, and in the background.
def test_a_failed_save_is_explained_and_the_checkpoint_stays(run, finished, monkeypatch, stage):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(ocp.StandardCheckpointHandler, stage, full)
    with pytest.raises(SpflowError, match=r"step 5.*the disk is full"):
        train(tiny_config(f"output={run}", "train.steps=5"))
    np.testing.assert_array_equal(weights(run), weights(finished))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.rate=0.5", r"optimizer.rate was 0.\d+ and is now 0.5"),
        ("train.batch_size=3", "not divisible by 2 device"),
    ],
)
def test_refusals_change_nothing(run, override, message):
    before = contents(run)
    with pytest.raises(SpflowError, match=message):
        train(tiny_config(f"output={run}", "train.steps=6", override))
    assert contents(run) == before


@pytest.mark.parametrize("item", ["variables", "optimizer", "description"])
def test_a_damaged_checkpoint_is_named_and_kept(run, item):
    largest = max(contents(run / "checkpoints/4" / item).items(), key=lambda file: len(file[1]))[0]
    for path in (run / "checkpoints/4" / item).rglob("*"):
        if path == largest or path.parent.name == "d":
            path.write_bytes(path.read_bytes()[:40])
    before = contents(run)
    with pytest.raises(SpflowError, match=r"checkpoints/4 is damaged.*to use step 2"):
        train(tiny_config(f"output={run}", "train.steps=6"))
    assert contents(run) == before


def test_a_second_run_in_the_folder_is_refused(run):
    with claim(run), pytest.raises(SpflowError, match="Another run is training"):
        train(tiny_config(f"output={run}"))


def test_files_of_the_user_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(SpflowError, match="would be lost"):
        train(tiny_config(f"output={tmp_path}"))
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_fine_tuning_starts_from_the_weights_and_the_cycle_starts_on_time(finished, tmp_path):
    settings = (f"output={tmp_path}", f"train.init_from={finished}", "seed=5", "optimizer.rate=1e-6")
    with pytest.raises(SpflowError, match="other layers"):
        train(tiny_config(*settings, "model.head_width=9"))
    tuned = train(tiny_config(*settings, "loss.kind=supervised", "loss.cycle_after_epoch=2")).network
    start = load_checkpoint(finished).variables["params"]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), tuned.variables["params"], start)
    assert ["cycle_loss" in row for row in untimed_rows(tmp_path)] == [False, False, True, True]


def test_the_slim_recipe_tunes_the_shipped_network_on_logs_in_their_own_axes(tmp_path):
    source, target, truth = make_scene(1, "shapes", 2048)
    turn = conversion("flu", "rdf")
    for name, cloud in (("0.npy", source), ("1.npy", target)):
        np.save(tmp_path / name, cloud.points @ turn)
    settings = ["data.axes=rdf", "data.remove_ground=false", "train.steps=1", "train.batch_size=2"]
    run = tmp_path / ".run"
    train(load_config("slim", [f"data.raw={tmp_path}", f"output={run}", "validation.every=0", *settings]))
    assert np.abs(weights(run) - weights(SHIPPED_WEIGHTS)).max() > 0
    scans = tmp_path / "0.npy", tmp_path / "1.npy"
    flow = estimate(*scans, checkpoint=run).flow
    np.testing.assert_array_equal(flow, estimate(*scans, checkpoint=run, axes="rdf").flow)
    assert np.linalg.norm(flow - truth @ turn, axis=1).mean() < 0.6 * np.linalg.norm(truth, axis=1).mean()
