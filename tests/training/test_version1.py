"""Files that the first release wrote. fixtures/write_version1.py made them, and the expected values."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from spflow_jax import Cloud, SpflowError
from spflow_jax.io.flows import read_flow
from spflow_jax.methods.network import load_network
from spflow_jax.models.checkpoints import load_checkpoint
from spflow_jax.training.config_files import load_config
from spflow_jax.training.loop import train
from spflow_jax.training.records import read_rows


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / "version1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def test_a_run_continues_as_its_own_release_continued_it():
    with pytest.raises(SpflowError, match=r"model.propagation_neighbours was 2 and is now 3"):
        train(load_config("generated/config.yaml", ["train.steps=5", "model.spread_neighbours=3"]))
    train(load_config("generated/config.yaml", ["train.steps=5"]))
    losses = [row["loss"] for row in read_rows(Path("generated/metrics.jsonl"))]
    np.testing.assert_allclose(losses, np.load("expected.npz")["losses"], rtol=1e-4)


def test_a_run_on_scans_resumes_though_its_labels_are_made_anew():
    assert train(load_config("distilled/config.yaml", ["train.steps=3"])).step == 3
    assert [row["step"] for row in read_rows(Path("distilled/metrics.jsonl"))] == [1, 2, 3]
    np.save("scans/1.npy", np.load("scans/1.npy") + 0.01)
    with pytest.raises(SpflowError, match="the training data has changed"):
        train(load_config("distilled/config.yaml", ["train.steps=4"]))


def test_a_raw_folder_that_generated_scenes_ignored_stays_ignored():
    settings = Path("generated/config.yaml")
    settings.write_text(settings.read_text().replace("raw: null", "raw: elsewhere"))
    assert "elsewhere" in settings.read_text() and load_config(settings).data.raw is None


def test_weights_open_whole_and_predict_as_they_did():
    run, weights = load_checkpoint("generated"), load_checkpoint("weights.npz")
    jax.tree.map(np.testing.assert_array_equal, run.variables, weights.variables)
    assert run.config == weights.config == load_config("generated/config.yaml").model
    assert (weights.config.propagation_neighbours, weights.axes, weights.points) == (2, "flu", 96)
    flow = load_network("weights.npz")(*(Cloud(np.load(f"scans/{name}.npy")) for name in "01"))
    np.testing.assert_allclose(flow, np.load("expected.npz")["flow"], atol=1e-4)


def test_a_flow_file_opens_whole():
    result, stored = read_flow("flow.npz"), np.load("flow.npz")
    for name in set(stored) - {"format_version"}:
        np.testing.assert_array_equal(result[name], stored[name], name)
