"""FT3D_s: FlyingThings3D (Mayer et al. 2016) without occlusions, processed as by Gu et al. 2019."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from spflow_jax.axes import CAMERA
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.protocol import Protocol
from spflow_jax.io.arrays import read_corresponding
from spflow_jax.io.flying_things import raw_files, read_points
from spflow_jax.types import Vectors
from tfds_builders.base import PairBuilder
from tfds_builders.cuts import corresponding_pair
from tfds_builders.layouts import locate, numbered
from tfds_builders.records import Entry, RawPair, Subsampling, entry

_TO_CAMERA = np.array([-1, 1, -1], np.float32)


class SpflowFt3dS(PairBuilder):
    """Rendered objects flying before a stereo camera. The download's `val` is the test split."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "FlyingThings3D_subset_processed_35m, which holds {train,val}/NNNNNNN/pc{1,2}.npy, or at "
        "FlyingThings3D_subset with its disparity, disparity change, flow and occlusion archives unpacked. "
        "Get those from https://lmb.informatik.uni-freiburg.de/resources/datasets/SceneFlowDatasets.en.html."
    )
    AXES, RAW_AXES = CAMERA, "rub"
    PROTOCOL = Protocol("z < 35 m in both frames", points=8192)
    EXPECTED: ClassVar = {"train": 19_640, "test": 3_824}
    SUBSAMPLING = Subsampling(points=32_768, normal_radius=0.4)

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        root = locate(cls.raw_folder(config), "FlyingThings3D_subset_processed_35m", "FlyingThings3D_subset")
        folders = {"train": "train", "test": "val"}
        return {
            split: _entries(root if root.name == name else root / name) for split, name in folders.items()
        }


def _entries(folder: Path) -> list[Entry]:
    processed = [entry(s.name, _read_processed, s / "pc1.npy", s / "pc2.npy") for s in numbered(folder)]
    # The last frame of a sequence has a disparity but no flow, so the flow files are the list of pairs.
    frames = [path.stem for path in numbered(folder / "flow/left/into_future", ".flo")]
    return processed or [entry(frame, _read_raw, *raw_files(folder, frame)) for frame in frames]


def _read_processed(first: Path, second: Path) -> RawPair:
    return _pair(*read_corresponding(first, second))


def _read_raw(*files: Path) -> RawPair:
    return _pair(*read_points(*files))


def _pair(before: Vectors, after: Vectors) -> RawPair:
    return corresponding_pair(before * _TO_CAMERA, after * _TO_CAMERA, np.zeros(len(before), bool))
