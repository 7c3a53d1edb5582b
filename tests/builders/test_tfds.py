"""The builders through TFDS's own entry points, and a user's builder through ours."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from raw_files import cloud, write_lidar_kitti

import tfds_builders.lidar_kitti
import tfds_builders.synthetic  # noqa: F401
from spflow_jax.cli import main
from spflow_jax.errors import SpflowError
from spflow_jax.plugins import resolve
from spflow_jax.types import Cloud
from tfds_builders import DATASETS, DatasetConfig, PairBuilder, RawPair, entry, load


def read_example(path):
    arrays = np.load(path)
    return RawPair(Cloud(arrays["before"]), Cloud(arrays["after"]), arrays["flow"])


class UsersPairs(PairBuilder):
    @classmethod
    def find(cls, config):
        files = sorted(cls.raw_folder(config).glob(config.options.get("pattern", "*.npz")))
        return {"test": [entry(path.stem, read_example, path, dt=0.2) for path in files]}


@pytest.fixture
def users_files(tmp_path):
    for name, flow in (("a", 0 * cloud(0) + [3, 4, 0]), ("b", cloud(0, 5))):
        np.savez(tmp_path / name, before=cloud(0), after=cloud(1), flow=flow)
    return str(tmp_path)


def test_a_users_builder_is_scored_by_its_import_path(users_files, capsys):
    words = ["evaluate", f"{__name__}:UsersPairs", "--raw", users_files, "--method", "zero", "--json"]
    assert main(words) == 0
    output = capsys.readouterr()
    assert [json.loads(output.out)[key] for key in ("epe", "pairs")] == [5, 1]
    assert "b: The source's arrays have the shapes [(60, 3), (5, 3)]" in output.err


def test_a_users_builder_takes_options_and_is_rebuilt_when_its_version_rises(users_files, monkeypatch):
    config = DatasetConfig(f"{__name__}:UsersPairs", users_files, options={"pattern": "a.npz"})
    before = load(config)
    assert (before.names, before.time_steps) == (("a",), (0.2,))
    monkeypatch.setattr(UsersPairs, "VERSION", tfds.core.Version("3.0.0"))
    after = load(config)
    assert after.folder != before.folder
    assert after.fingerprint == before.fingerprint


@pytest.mark.parametrize(
    ("name", "cause"), [("no.Such", "Cannot import"), ("pathlib.Path", "not a data set")]
)
def test_a_wrong_import_path_is_named(name, cause):
    with pytest.raises(SpflowError, match=cause):
        load(DatasetConfig(name))


@pytest.mark.parametrize("name", DATASETS)
def test_tfds_makes_every_builder(name, tmp_path):
    builder = tfds.builder(resolve(DATASETS[name], "data set").name, data_dir=tmp_path)
    assert builder.info.full_name == f"spflow_{name}/{builder.VERSION}"
    assert builder.info.features["flow"].shape == (None, 3)
    assert not builder.is_prepared()


def test_a_data_source_is_offline_and_patches_nothing(tmp_path):
    script = f"""
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and event != "socket.__new__" and print(event))
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils
def state():
    return dict(vars(gcs_utils)), tfds.core.visibility.get_availables(), dict(vars(tfds.core.DatasetInfo))
gcs_utils._is_gcs_disabled = False  # Stands for a release of TFDS that looks online by default.
gcs_utils.exists = lambda path: print("looked for", path)
before = state()
import tfds_builders.synthetic
options = dict(scenes=2, scene_points=64)
folder = {str(tmp_path)!r}
source = tfds.data_source("spflow_synthetic", split="test", data_dir=folder, builder_kwargs=options)
assert [pair["name"] for pair in source] == [b"shapes_2", b"street_5"]
assert state() == before
assert not {{"tensorflow", "jax"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=os.environ)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_the_default_data_source_holds_the_pairs_that_load_gives(tmp_path):
    few = {"download_config": tfds.download.DownloadConfig(max_examples_per_split=1)}
    source = tfds.data_source(
        "spflow_synthetic", split="test", data_dir=tmp_path, download_and_prepare_kwargs=few
    )
    np.testing.assert_array_equal(source[0]["flow"], load(DatasetConfig(), limit=1)[0].flow)
    reopened = tfds.data_source("spflow_synthetic", data_dir=tmp_path, download=False)
    assert {split: len(pairs) for split, pairs in reopened.items()} == {
        "train": 1,
        "validation": 1,
        "test": 1,
    }


@pytest.mark.parametrize("file_format", [None, "parquet"])
def test_raw_files_come_from_the_manual_dir(tmp_path, file_format):
    builder = tfds.builder("spflow_lidar_kitti", data_dir=tmp_path / "built", file_format=file_format)
    with pytest.raises(AssertionError, match="Rigid3DSceneFlow"):
        builder.download_and_prepare()
    manual = tfds.download.DownloadConfig(manual_dir=write_lidar_kitti(tmp_path / "raw"))
    builder.download_and_prepare(download_config=manual)
    assert builder.info.splits["test"].num_examples == 3
    pair = pickle.loads(pickle.dumps(builder)).as_data_source("test")[2]
    np.testing.assert_array_equal(pair["source_points"], cloud(2)[pair["source_rows"]])


def test_other_raw_files_make_another_config(tmp_path):
    for shift in (0.5, 0.25):
        options = {"raw": write_lidar_kitti(tmp_path / "raw", shift=shift)}
        source = tfds.data_source(
            "spflow_lidar_kitti", split="test", data_dir=tmp_path, builder_kwargs=options
        )
        assert (source[0]["flow"] == shift).all()
