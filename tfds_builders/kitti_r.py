"""KITTI_r: unlabelled sweeps of KITTI's raw drives (Geiger et al.), as camera 2 sees them."""

import re
from itertools import pairwise
from pathlib import Path, PureWindowsPath

import numpy as np
from jaxtyping import Bool

from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.protocol import Protocol
from spflow_jax.errors import SpflowError
from spflow_jax.io.arrays import read_tables, reading
from spflow_jax.io.clouds import read_cloud
from spflow_jax.io.kitti import camera_view
from spflow_jax.types import Cloud
from tfds_builders.base import PairBuilder
from tfds_builders.cuts import DEPTH_LIMIT
from tfds_builders.layouts import locate, number, numbered, numbers
from tfds_builders.records import Entry, RawPair, entry
from tfds_builders.sweeps import Sweep, remembering, sweep_pair, with_normals

# The published cuts apply to coordinates divided by 1.2. Stored points stay in metres.
_GROUND_HEIGHT, _DEPTH_LIMIT = -0.8 * 1.2, DEPTH_LIMIT * 1.2

# The drives that the scenes of KITTI 2015 were taken from.
TEST_DRIVES = {
    "2011_09_26": numbers("5 9 11 13-15 17-19 22 27-29 32 36 46 51 56 57 59 70 84 96 101 104"),
    "2011_09_28": numbers("2"),
    "2011_09_29": numbers("4 71"),
    "2011_10_03": numbers("47"),
}
_DRIVE = re.compile(r"(\d{4}_\d\d_\d\d)_drive_(\d+)_sync")


class SpflowKittiR(PairBuilder):
    """Consecutive sweeps with colour and no labels, for training."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "the paper's KITTI_Raw folder, which holds List_train.npz and kitti_r_train_data, or at KITTI's "
        "synced raw drives with their calibration, as DATE/DATE_drive_NNNN_sync and DATE/calib_*.txt. The "
        "drives of the test scenes do not count. Get drives from https://www.cvlibs.net/datasets/kitti/raw_data.php."
    )
    PROTOCOL = Protocol("camera 2's view, z > -0.96 m and x < 42 m", points=2048, centred=True)

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        root = cls.raw_folder(config)
        index = locate(root, "KITTI_Raw") / "List_train.npz"
        return {"train": _archive_entries(index) if index.exists() else _drive_entries(root)}


def _archive_entries(index: Path) -> list[Entry]:
    with reading(index), np.load(index) as lists:
        sides = (lists[key].astype(str).ravel().tolist() for key in ("List_train_pc1", "List_train_pc2"))
        pairs = list(zip(*sides, strict=True))
    folder = locate(index.parent, "kitti_r_train_data")
    folder = locate(index.parent.parent, "kitti_r_train_data") if folder == index.parent else folder

    def path(name: str) -> Path:
        """The list may name a file with the folders of the machine that it was written on."""
        return folder / name if (folder / name).exists() else folder / PureWindowsPath(name).name

    def read(source: Path, target: Path) -> RawPair:
        return sweep_pair(_archive_sweep(source), _archive_sweep(target))

    return [entry(source, read, path(source), path(target)) for source, target in pairs]


def _archive_sweep(path: Path) -> Sweep:
    """Columns: x, y, z, reflectance, RGB, normal."""
    (table,) = read_tables(path, columns=10)
    colors = table[:, 4:7]
    if (colors < 0).any() or (colors > 255).any():
        raise SpflowError(f"Columns 4 to 6 of {path} are not RGB in [0, 1] or [0, 255]. Replace the file.")
    return Sweep(*_cut(Cloud(table[:, :3], table[:, 7:], colors / 255 if (colors > 1).any() else colors)))


def _drive_entries(root: Path) -> list[Entry]:
    @remembering
    def sweep(scan: Path, picture: Path, cameras: Path, scanner: Path) -> Sweep:
        return with_normals(*_cut(camera_view(read_cloud(scan).points, picture, cameras, scanner)))

    def read(first: Path, first_picture: Path, second: Path, second_picture: Path, *day: Path) -> RawPair:
        return sweep_pair(sweep(first, first_picture, *day), sweep(second, second_picture, *day))

    entries = []
    for drive in sorted([root, *root.glob("*_sync"), *root.glob("*/*_sync")]):
        name = _DRIVE.fullmatch(drive.name)
        if name is None or int(name[2]) in TEST_DRIVES.get(name[1], ()):
            continue
        day = (drive.parent / "calib_cam_to_cam.txt", drive.parent / "calib_velo_to_cam.txt")
        for scans in pairwise(numbered(drive / "velodyne_points/data", ".bin")):
            if number(scans[1]) == number(scans[0]) + 1:  # Some drives have lost sweeps.
                files = [file for scan in scans for file in (scan, drive / f"image_02/data/{scan.stem}.png")]
                entries.append(entry(f"{drive.name}/{scans[0].stem}", read, *files, *day))
    return entries


def _cut(cloud: Cloud) -> tuple[Cloud, Bool[np.ndarray, "n"]]:
    near = cloud.take(~(cloud.points[:, 0] >= _DEPTH_LIMIT))
    return near, near.points[:, 2] <= _GROUND_HEIGHT
