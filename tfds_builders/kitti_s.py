"""KITTI_s: the KITTI 2015 scene flow maps (Menze and Geiger) as points, processed as by Gu et al. 2019."""

from pathlib import Path
from typing import ClassVar

from spflow_jax.axes import CAMERA
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.protocol import Protocol
from spflow_jax.io.arrays import read_corresponding
from spflow_jax.io.kitti import read_scene, scene_files
from spflow_jax.types import Vectors
from tfds_builders.base import PairBuilder
from tfds_builders.cuts import GROUND_HEIGHT, corresponding_pair
from tfds_builders.layouts import locate, numbered, numbers
from tfds_builders.records import Entry, RawPair, entry

# These scenes come from drives that KITTI has not published.
LEFT_OUT = numbers("0 1 4-6 82 87 99-104 133-140 151-154 156 165-167 170-198")


class SpflowKittiS(PairBuilder):
    """142 pairs lifted from stereo disparity, with true flow, for scoring."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "KITTI_processed_occ_final, which holds NNNNNN/pc{1,2}.npy, or at the folder where "
        "data_scene_flow.zip and data_scene_flow_calib.zip are unpacked. "
        "Get those from https://www.cvlibs.net/datasets/kitti/eval_scene_flow.php."
    )
    AXES = CAMERA
    PROTOCOL = Protocol("z < 35 m in both frames, y >= -1.4 m in either", points=8192)
    EXPECTED: ClassVar = {"test": 142}

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        root = locate(cls.raw_folder(config), "KITTI_processed_occ_final", "training")
        processed = [entry(s.name, _read_processed, s / "pc1.npy", s / "pc2.npy") for s in numbered(root)]
        scenes = [path.name.split("_")[0] for path in numbered(root / "flow_occ", "_10.png")]
        entries = processed or [entry(scene, _read_raw, *scene_files(root, scene)) for scene in scenes]
        return {"test": [scene for scene in entries if int(scene.name) not in LEFT_OUT]}


def _read_processed(first: Path, second: Path) -> RawPair:
    return _pair(*read_corresponding(first, second))


def _read_raw(*files: Path) -> RawPair:
    return _pair(*read_scene(*files))


def _pair(before: Vectors, after: Vectors) -> RawPair:
    return corresponding_pair(before, after, (before[:, 1] < GROUND_HEIGHT) & (after[:, 1] < GROUND_HEIGHT))
