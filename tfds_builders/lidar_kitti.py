"""lidarKITTI (Gojcic et al. 2021): real scans of the KITTI 2015 scenes, with flow from their images."""

from pathlib import Path
from typing import ClassVar

from spflow_jax.axes import CAMERA
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.protocol import Protocol
from spflow_jax.io.arrays import read_flow_archive
from spflow_jax.types import Cloud
from tfds_builders.base import PairBuilder
from tfds_builders.cuts import DEPTH_LIMIT, GROUND_HEIGHT
from tfds_builders.layouts import locate, numbered
from tfds_builders.records import Entry, RawPair, entry


class SpflowLidarKitti(PairBuilder):
    """142 pairs of LiDAR scans with true flow, for scoring."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "lidarKITTI, a folder of NNNNNN.npz files that hold pc1, pc2 and flow. "
        "Get it from https://github.com/zgojcic/Rigid3DSceneFlow."
    )
    AXES = CAMERA
    PROTOCOL = Protocol("y > -1.4 m and z < 35 m in each cloud; every kept source point")
    EXPECTED: ClassVar = {"test": 142}

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        folder = locate(cls.raw_folder(config), "lidar_kitti")
        return {"test": [entry(path.stem, _read, path) for path in numbered(folder, ".npz")]}


def _read(path: Path) -> RawPair:
    source, target, flow = read_flow_archive(path, "pc1", "pc2", "flow")
    source_cut, target_cut = (
        (points[:, 1] <= GROUND_HEIGHT) | (points[:, 2] >= DEPTH_LIMIT) for points in (source, target)
    )
    return RawPair(Cloud(source), Cloud(target), flow, source_cut, target_cut)
