"""What every builder shares: the cache, the splits, and bad input."""

import logging
import os
import re
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from raw_files import cloud, write_corresponding, write_lidar_kitti, write_sweeps

from spflow_jax.errors import SpflowError
from tfds_builders import DATASETS, DatasetConfig, base, fingerprints, load, splits, storage


@pytest.fixture
def config(tmp_path):
    return DatasetConfig("lidar_kitti", str(write_lidar_kitti(tmp_path / "raw")))


@pytest.fixture
def built(monkeypatch):
    """The names of the pairs that builds have read."""
    names, make_record = [], base.make_record

    def spy(entry, **options):
        names.append(entry.name)
        return make_record(entry, **options)

    monkeypatch.setattr(base, "make_record", spy)
    return names


def test_pairs_are_float32_with_unit_normals(config):
    dataset = load(config)
    assert (len(dataset), dataset.axes, dataset.has_flow, dataset.has_colors) == (3, "luf", True, False)
    assert dataset.describe() == "lidar_kitti, test split, 3 of 142 pairs"
    for source, target, flow in dataset:
        assert {field.dtype for field in (*source[:2], *target[:2], flow)} == {np.dtype("float32")}
        np.testing.assert_allclose(np.linalg.norm(target.normals, axis=1), 1, atol=1e-5)
    with pytest.raises(IndexError):
        dataset[3]


def test_a_finished_build_is_reused(config, built):
    assert load(config).fingerprint == load(config).fingerprint
    assert len(built) == 3


def test_a_rewrite_of_the_same_size_and_date_rebuilds(config, tmp_path):
    path = tmp_path / "raw/000000.npz"
    before, stat = load(config), path.stat()
    write_lidar_kitti(path.parent, pairs=1, shift=0.25)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    after = load(config)
    assert (after[0].flow == 0.25).all()
    assert after.fingerprint != before.fingerprint


def test_a_chmod_a_touch_and_a_move_rebuild_nothing(config, tmp_path, built):
    before = load(config)
    (tmp_path / "raw/000000.npz").chmod(0o400)
    (tmp_path / "raw/000001.npz").touch()
    after = load(replace(config, raw=str((tmp_path / "raw").rename(tmp_path / "moved"))))
    assert (after.folder, after.fingerprint, len(built)) == (before.folder, before.fingerprint, 3)


def test_a_limit_neither_reads_nor_hashes_other_files(config, built, monkeypatch):
    hashed, signature = [], fingerprints.signature
    monkeypatch.setattr(fingerprints, "signature", lambda path: hashed.append(path.stem) or signature(path))
    load(config, limit=1)
    assert hashed == built == ["000000"]


def test_the_fingerprint_is_fixed_for_saved_runs_and_ignores_the_content_version(monkeypatch):
    config = DatasetConfig(scenes=2, scene_points=64)
    before = load(config)
    monkeypatch.setattr(storage.RecordStore, "VERSION", type(storage.RecordStore.VERSION)("99.0.0"))
    after = load(config)
    assert after.folder != before.folder
    assert after.fingerprint == before.fingerprint == "raw-a9971f62240da644"
    assert after.has_fingerprint(before.fingerprint)
    assert not after.has_fingerprint(load(config, "train").fingerprint)


def test_a_version_1_fingerprint_is_checked_wherever_it_can_be(config, tmp_path, caplog):
    saved = "710c348fe7d0ccda"  # What release 91b2f16 gave for these files.
    assert load(config).has_fingerprint(saved)
    write_lidar_kitti(tmp_path / "raw", pairs=1, shift=0.25)
    assert not load(config).has_fingerprint(saved)
    assert "cannot be verified" not in caplog.text
    assert load(DatasetConfig("folder", str(write_sweeps(tmp_path / "log", "01")))).has_fingerprint(saved)
    assert "cannot be verified" in caplog.text


def test_added_and_removed_files_rebuild(config, tmp_path):
    assert len(load(config)) == 3
    shutil.copy(tmp_path / "raw/000000.npz", tmp_path / "raw/000010.npz")
    (tmp_path / "raw/000001.npz").unlink()
    assert load(config).names == ("000000", "000002", "000010")


def test_the_fingerprint_ignores_where_the_files_lie(config, tmp_path):
    copy = shutil.copytree(config.raw, tmp_path / "elsewhere [é]")
    assert load(replace(config, raw=str(copy))).fingerprint == load(config).fingerprint


@pytest.mark.parametrize("pattern", ["*.array_record-*", "dataset_info.json", "metadata.json"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 20)], ids=["lost", "cut"])
def test_a_damaged_build_is_redone(config, pattern, damage):
    before = load(config)
    damage(next(before.folder.rglob(pattern)))
    assert [len(pair.flow) for pair in load(config)] == [60, 60, 60]


def test_a_build_corrupted_in_place_is_named(config):
    shard = next(load(config).folder.rglob("*.array_record-*"))
    with shard.open("r+b") as file:
        file.seek(1000)
        file.write(b"garbage")
    with pytest.raises(SpflowError, match=r"damaged.*Delete it"):
        list(load(config))


def test_a_killed_build_is_not_taken_for_a_finished_one(config):
    script = f"""
import os, tfds_builders as t, tfds_builders.storage as s
write = s._PlainWriter.write
s._PlainWriter.write = lambda self, path, examples: (write(self, path, [next(examples)]), os._exit(9))
t.load(t.DatasetConfig("lidar_kitti", {config.raw!r}))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    dataset = load(config)
    assert len(list(dataset)) == 3
    assert len(list(dataset.folder.rglob("*.array_record-*"))) == 1


def test_concurrent_loads_build_once(config, built):
    with ThreadPoolExecutor(4) as pool:
        datasets = list(pool.map(load, [config] * 4))
    assert len(built) == 3
    assert [len(list(dataset)) for dataset in datasets] == [3] * 4


def test_threads_read_the_same_pairs(config):
    dataset = load(config)
    expected = [pair.source.points for pair in load(config)]
    with ThreadPoolExecutor(8) as pool:
        for index, pair in enumerate(pool.map(dataset.__getitem__, [0, 1, 2] * 100)):
            np.testing.assert_array_equal(pair.source.points, expected[index % 3])


def test_a_build_is_silent_offline_and_without_tensorflow_or_jax(config, tmp_path_factory):
    script = f"""
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event)
        raise RuntimeError(event)
sys.addaudithook(refuse)
import tfds_builders as t
assert len(t.load(t.DatasetConfig("lidar_kitti", {config.raw!r}))[0].flow) == 60
assert not {{"tensorflow", "jax"}} & set(sys.modules)
"""
    temporary = tmp_path_factory.mktemp("temporary")
    environment = {**os.environ, "TMPDIR": str(temporary)}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert not list(temporary.iterdir())
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_plain_tfds_opens_a_build(config):
    import tensorflow_datasets as tfds

    dataset = load(config)
    builder = tfds.builder_from_directory(next(dataset.folder.rglob("dataset_info.json")).parent)
    np.testing.assert_array_equal(builder.as_data_source("test")[1]["flow"], dataset[1].flow)


def test_written_records_are_not_kept_in_memory(tmp_path, monkeypatch):
    arrays, alive, make_record = [], [], base.make_record

    def spy(entry, **options):
        record, dropped = make_record(entry, **options)
        arrays.append(weakref.ref(record["flow"]))
        alive.append(sum(array() is not None for array in list(arrays)))
        return record, dropped

    monkeypatch.setattr(base, "make_record", spy)
    load(DatasetConfig("lidar_kitti", str(write_lidar_kitti(tmp_path, pairs=80))))
    assert max(alive) < 40


@pytest.mark.parametrize("empty", [(), (1,), (3, 4), (0, 1, 2, 4)])
def test_shards_keep_the_order_around_empty_pairs(tmp_path, monkeypatch, caplog, empty):
    monkeypatch.setattr(storage, "_PAIRS_PER_SHARD", 2)
    for index in range(5):
        points = cloud(index) + (100 if index in empty else 0)
        np.savez(tmp_path / f"{index}.npz", pc1=points, pc2=points, flow=np.full((60, 3), index))
    dataset = load(DatasetConfig("lidar_kitti", str(tmp_path)))
    assert [pair.flow[0, 0] for pair in dataset] == [index for index in range(5) if index not in empty]
    assert (f"Left out {len(empty)} pair" in caplog.text) == bool(empty)


def test_rows_with_no_return_are_dropped_and_reported_at_every_load(tmp_path, caplog):
    source, target, flow = cloud(0), cloud(1), cloud(2)
    source[0, 2], target[1, 0], flow[2, 1] = np.nan, np.inf, np.nan
    source[3], target[4, 0], flow[5] = 0, np.finfo(np.float32).max, 0
    np.savez(tmp_path / "0.npz", pc1=source, pc2=target, flow=flow)
    for _ in range(2):
        caplog.clear()
        pair = load(DatasetConfig("lidar_kitti", str(tmp_path)))[0]
        assert (len(pair.source.points), len(pair.target.points)) == (57, 58)
        assert "Dropped 5 rows" in caplog.text


def test_row_correspondence_is_destroyed_and_flow_follows_its_point(tmp_path):
    before = cloud(0, 2000) * [1, 1, -1]
    write_corresponding(tmp_path / "train/0", before, before * 1.01)
    source, target, flow = load(DatasetConfig("ft3d_s", str(tmp_path)))[0]
    np.testing.assert_allclose(flow, 0.01 * source.points, atol=1e-5)
    assert (np.abs(source.points + flow - target.points).max(axis=1) < 1e-4).mean() < 0.01


@pytest.mark.parametrize("name", [name for name in DATASETS if name != "synthetic"])
def test_a_missing_download_says_what_to_get(name, tmp_path):
    (tmp_path / "notes.md").write_text("nothing")
    causes = {None: "needs its raw files", str(tmp_path / "no"): "is not a folder", str(tmp_path): "no pairs"}
    for raw, cause in causes.items():
        with pytest.raises(SpflowError, match=f"{cause}.*Point --raw"):
            load(DatasetConfig(name, raw))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: os.truncate(path, 900), "truncated"),
        (lambda path: os.truncate(path, 0), "truncated"),
        (
            lambda path: np.savez_compressed(
                path, pc1=np.zeros((6_000_000, 3), np.int8), pc2=cloud(0), flow=cloud(0)
            ),
            "limit",
        ),
        (lambda path: np.savez(path, pos1=cloud(0)), "no 'pc1'"),
        (lambda path: np.savez(path, pc1=cloud(0).T, pc2=cloud(0), flow=cloud(0)), r"shape \(3, 60\)"),
        (lambda path: np.savez(path, pc1=cloud(0), pc2=cloud(0), flow=cloud(0, 59)), "but 59 of 'flow'"),
        (lambda path: np.savez(path, pc1=np.array([{}]), pc2=cloud(0), flow=cloud(0)), "pickle"),
    ],
)
def test_a_bad_file_is_left_out_and_reported_at_every_load(config, tmp_path, caplog, damage, cause):
    damage(tmp_path / "raw/000001.npz")
    for _ in range(2):
        caplog.clear()
        dataset = load(config)
        assert (dataset.names, dataset.found) == (("000000", "000002"), 2)
        assert re.search(rf"Left out 1 pair:\n.*000001\.npz.*{cause}", caplog.text)
    with pytest.raises(SpflowError, match=rf"No pair.*000001\.npz.*{cause}"):
        load(config, scenes=["000001"])


def test_a_partial_download_says_how_much_it_found(tmp_path, caplog):
    caplog.set_level(logging.INFO, "spflow_jax")
    for scene in range(3):
        write_corresponding(tmp_path / f"val/{scene:07}", -cloud(scene), -cloud(scene))
    (tmp_path / "val/0000001/pc2.npy").unlink()
    assert len(load(DatasetConfig("ft3d_s", str(tmp_path)))) == 2
    assert "2 of 3 pairs whole" in caplog.text
    assert "2 of 3,824 pairs" in caplog.text


def test_a_split_that_is_not_there_is_an_error(config, tmp_path):
    with pytest.raises(SpflowError, match="no validation split, only: test"):
        load(config, "validation")
    with pytest.raises(SpflowError, match="Did you mean 'validation'"):
        load(config, "valid")
    with pytest.raises(SpflowError, match=r"data\.holdout"):
        load(DatasetConfig("folder", str(write_sweeps(tmp_path / "sweeps", "01"))), "validation")


def test_held_out_pairs_share_no_sweep_with_training(tmp_path):
    config = DatasetConfig("folder", str(write_sweeps(tmp_path, "0123456")), holdout=2, remove_ground=False)
    assert splits(config) == ("train", "validation")
    assert load(config, "validation").names == ("4", "5")
    assert load(config, "train").names == ("0", "1", "2")
    assert load(replace(config, holdout=0, stride=4)).names == ("0", "4")
    with pytest.raises(SpflowError, match="leaves none"):
        load(replace(config, holdout=5))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "kitty_r"}, "Did you mean 'kitti_r'"),
        ({"kind": "streets"}, "Did you mean 'street'"),
        ({"teacher": "icp"}, "Unknown teacher"),
        ({"axes": "xyz"}, "not a frame"),
        ({"scenes": 0}, "1 or more"),
        ({"raw": "no/such/folder"}, "would not read no/such/folder.*data.name=folder"),
        ({"topic": "/points"}, "takes no data.topic"),
        ({"options": {"size": 1}}, "for plug-ins"),
        ({"axes": "rdf"}, "takes no data.axes"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(SpflowError, match=cause):
        load(DatasetConfig(**options))
