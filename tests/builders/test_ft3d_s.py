import os

import numpy as np
import pytest
from raw_files import assert_same_rows, cloud, write_corresponding, write_flo, write_pfm, write_png

from spflow_jax.errors import SpflowError
from spflow_jax.io.flying_things import raw_files
from tfds_builders import DatasetConfig, load, splits


def write_raw_frame(split, order="<"):
    """Random maps. Gives each pixel's point in the camera frame, before and after, and whether it is seen."""
    rng = np.random.default_rng(0)
    depth, later = rng.uniform(20, 40, (2, 6, 9))
    flow, hidden = rng.normal(0, 5, (6, 9, 2)), rng.random((2, 6, 9)) < 0.2
    files = raw_files(split, "0000007")
    write_pfm(files[0], -1050 / depth, order)
    write_pfm(files[1], 1050 / depth - 1050 / later, order)
    write_flo(files[2], flow)
    write_png(files[3], 255 * hidden[0])
    write_png(files[4], 255 * hidden[1])
    v, u = np.mgrid[:6, :9]

    def pinhole(u, v, z):  # x points left and y up, against the pixels.
        return np.stack([(479.5 - u) * z / 1050, (269.5 - v) * z / 1050, z], axis=-1)

    return pinhole(u, v, depth), pinhole(u + flow[..., 0], v + flow[..., 1], later), ~hidden.any(axis=0)


@pytest.mark.parametrize("order", "<>")
def test_raw_and_processed_files_give_the_same_pair(tmp_path, order):
    before, after, seen = write_raw_frame(tmp_path / "raw/FlyingThings3D_subset/val", order)
    write_corresponding(tmp_path / "processed/val/0000007", *(p[seen] * [-1, 1, -1] for p in (before, after)))
    kept = seen & (before[..., 2] < 35) & (after[..., 2] < 35)
    assert 5 < kept.sum() < seen.sum()
    for raw in ("raw", "processed", "processed/val"):
        dataset = load(DatasetConfig("ft3d_s", str(tmp_path / raw)))
        source, target, flow = dataset[0]
        assert (dataset.split, dataset.names) == ("test", ("0000007",))
        assert_same_rows(
            np.hstack([source.points, flow]), np.hstack([before[kept], (after - before)[kept]]), 1e-4
        )
        assert_same_rows(target.points, after[kept], 1e-4)


@pytest.mark.parametrize("which", range(5))
def test_a_cut_or_missing_raw_file_is_named(tmp_path, which):
    write_raw_frame(tmp_path / "train")
    path = raw_files(tmp_path / "train", "0000007")[which]
    os.truncate(path, 50)
    with pytest.raises(SpflowError, match=f"Cannot read {path}"):
        load(DatasetConfig("ft3d_s", str(tmp_path)))
    path.unlink()
    with pytest.raises(SpflowError, match="no pairs" if which == 2 else f"{path} is missing"):
        load(DatasetConfig("ft3d_s", str(tmp_path)))


def test_validation_comes_out_of_training_only_when_asked(tmp_path):
    for scene in ("train/0", "train/1", "train/2", "val/0"):
        write_corresponding(tmp_path / scene, -cloud(0), -cloud(1))
    assert splits(DatasetConfig("ft3d_s", str(tmp_path))) == ("train", "test")
    config = DatasetConfig("ft3d_s", str(tmp_path), holdout=1)
    assert [load(config, split).names for split in ("train", "validation")] == [("0", "1"), ("2",)]


def test_large_clouds_are_thinned_independently(tmp_path):
    points = -cloud(0, 65_536)
    write_corresponding(tmp_path / "train/0", points, points)
    source, target, _ = load(DatasetConfig("ft3d_s", str(tmp_path)))[0]
    assert len(source.points) == len(target.points) == 32_768
    assert len(np.unique(np.vstack([source.points, target.points]), axis=0)) == pytest.approx(
        49_152, rel=0.01
    )
