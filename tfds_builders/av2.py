"""Argoverse 2 (Wilson et al. 2021), from the official layout of its sensor data set."""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from spflow_jax.data.argoverse import Log, find_logs, label_files, sweep_files
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.dataset import Annotation
from spflow_jax.data.protocol import Protocol
from spflow_jax.io.clouds import read_cloud
from spflow_jax.types import Cloud
from tfds_builders.base import PairBuilder
from tfds_builders.cuts import DEPTH_LIMIT
from tfds_builders.records import Entry, RawPair, entry
from tfds_builders.sweeps import Sweep, prepare_sweep, remembering, sweep_pair

# Sweeps come every 0.1 s. A longer gap means that one between them is missing.
_LONGEST_GAP = 0.15


class SpflowAv2(PairBuilder):
    """Consecutive sweeps. The download's `val` is the test split, since its `test` has no boxes."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "the Argoverse 2 sensor data set, whose logs {train,val}/LOG hold sensors/lidar, map, "
        "annotations.feather and city_SE3_egovehicle.feather. Get it from https://www.argoverse.org/av2.html."
    )
    PROTOCOL = Protocol(
        "methods see both whole sweeps; scored are points off the map's ground, with valid flow, in the "
        "square |x|, |y| < 35 m"
    )

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        open_log = lru_cache(2)(Log)
        splits: dict[str, list[Entry]] = {"train": [], "test": []}
        # A method that is scored has to find the ground itself.
        read = {
            split: _reader(open_log, remove_ground=config.remove_ground and split == "train")
            for split in splits
        }
        for log in find_logs(cls.raw_folder(config), ("train", "val")):
            split = "train" if log.parent.name == "train" else "test"
            # Training needs only the sweeps, but it can be watched where the labels are there.
            files = label_files(log)
            files = files if split == "test" or all(file.exists() for file in files) else ()
            for source, target in pairwise(sweep_files(log)):
                if (dt := (int(target.stem) - int(source.stem)) / 1e9) < _LONGEST_GAP:
                    name = f"{log.name}/{source.stem}"
                    splits[split].append(entry(name, read[split], source, target, *files, dt=dt))
        return splits


def _reader(open_log: Callable[..., Log], remove_ground: bool) -> Callable[..., RawPair]:
    @remembering
    def sweep(path: Path) -> Sweep:
        return prepare_sweep(Cloud(read_cloud(path).points), remove_ground)

    def read(source: Path, target: Path, *files: Path) -> RawPair:
        pair = sweep_pair(sweep(source), sweep(target))
        if not files:
            return pair
        points = pair.source.points
        labels = open_log(*files).labels(points, int(source.stem), int(target.stem))
        scored = labels.valid & ~labels.ground & (np.abs(points[:, :2]) < DEPTH_LIMIT).all(axis=1)
        return pair._replace(
            flow=labels.flow, annotation=Annotation(labels.ego_flow, labels.category, scored)
        )

    return read
