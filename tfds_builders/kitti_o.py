"""KITTI_o and its two parts: KITTI 2015 with occlusions and without ground (Liu et al. 2019)."""

from pathlib import Path
from typing import ClassVar

from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.protocol import Protocol
from spflow_jax.io.arrays import read_flow_archive
from spflow_jax.types import Cloud
from tfds_builders.base import PairBuilder
from tfds_builders.cuts import DEPTH_LIMIT
from tfds_builders.layouts import locate, numbered, numbers
from tfds_builders.records import Entry, RawPair, entry

KITTI_T = numbers(
    "1 5 7 8 10 12 15 17 20 21 24 25 29-32 34-36 39 40 44 45 47-51 53 55 56 58-60 70-72 74 76-79 81 82 88 91 "
    "93-95 98"
)


class SpflowKittiO(PairBuilder):
    """All 150 pairs, with true flow, for scoring."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "kitti_rm_ground, a folder of NNNNNN.npz files that hold pos1, pos2 and gt. "
        "Get it from https://github.com/xingyul/flownet3d."
    )
    PROTOCOL = Protocol("x < 35 m in each cloud", points=2048, centred=True, samplings=10)
    EXPECTED: ClassVar = {"test": 150}

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        folder = locate(cls.raw_folder(config), "kitti_rm_ground")
        return {"test": [entry(path.stem, _read, path) for path in numbered(folder, ".npz")]}


class SpflowKittiT(SpflowKittiO):
    """The 50 pairs of KITTI_t to score, and the 100 of KITTI_v to train or fine-tune on."""

    EXPECTED: ClassVar = {"train": 100, "test": 50}

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        scenes = super().find(config)["test"]
        return {
            "train": [scene for scene in scenes if int(scene.name) not in KITTI_T],
            "test": [scene for scene in scenes if int(scene.name) in KITTI_T],
        }


def _read(path: Path) -> RawPair:
    source, target, flow = read_flow_archive(path, "pos1", "pos2", "gt")
    return RawPair(
        Cloud(source), Cloud(target), flow, source[:, 0] >= DEPTH_LIMIT, target[:, 0] >= DEPTH_LIMIT
    )
