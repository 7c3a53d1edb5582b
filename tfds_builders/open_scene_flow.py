"""The HDF5 scenes of OpenSceneFlow (Zhang et al.), into which it converts Waymo, nuScenes, ZOD and others.

A scene is one file with a group for each sweep, named by its time stamp. Its index files are pickles, and are
never opened.
"""

import logging
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from spflow_jax.data.argoverse import CATEGORIES
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.dataset import Annotation
from spflow_jax.data.protocol import Protocol
from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.io.arrays import reading
from spflow_jax.io.options import MOST_POINTS
from spflow_jax.types import Cloud
from tfds_builders.base import PairBuilder
from tfds_builders.cuts import DEPTH_LIMIT
from tfds_builders.records import Entry, RawPair
from tfds_builders.sweeps import Sweep, prepare_sweep, remembering, sweep_pair

log = logging.getLogger("spflow_jax.datasets")

# A time stamp's unit in seconds, by its digits: Waymo and nuScenes, ZOD, and Argoverse 2.
_TICKS = {16: 1e-6, 17: 1e-7, 18: 1e-9, 19: 1e-9}
_MOST_COLUMNS = 16


class SpflowOpenSceneFlow(PairBuilder):
    """Consecutive sweeps of each scene. `val` or `valid` is the test split, since `test` has no flow."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "a folder of OpenSceneFlow's .h5 scenes, or one that holds them in train/ and val/. "
        "Make them with https://github.com/KTH-RPL/OpenSceneFlow."
    )
    PROTOCOL = Protocol(
        "methods see both whole sweeps; scored are points off the scene's ground, with valid flow, in its "
        "eval_mask if it has one, and in the square |x|, |y| < 35 m"
    )
    OPTIONS = ("axes",)

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        root = cls.raw_folder(config)
        splits: dict[str, list[Entry]] = {"train": [], "test": []}
        # A method that is scored has to find the ground itself.
        sweeps = {s: remembering(partial(_sweep, config.remove_ground and s == "train")) for s in splits}
        for path in sorted(
            p for place in ("", "train/", "val/", "valid/") for p in root.glob(f"{place}*.h5")
        ):
            h5py = _h5py()
            try:
                with reading(path), h5py.File(path, "r") as scene:
                    stamps = sorted(filter(str.isdecimal, scene), key=int)
                    scored = set() if path.parent.name == "train" else _scored_sweeps(scene, stamps)
            except SpflowError as error:
                log.warning("Left out a scene. %s", error)
                continue
            if not scored and path.parent.name in ("val", "valid"):
                continue  # Never trained on.
            split = "test" if scored else "train"
            for source, target in pairwise(stamps):
                if source in scored or not scored:
                    read, tick = partial(_read, sweeps[split], path, source, target), _TICKS.get(len(source))
                    dt, scans = tick and tick * (int(target) - int(source)), ((path, source), (path, target))
                    splits[split].append(Entry(f"{path.stem}/{source}", (path,), read, dt, scans))
        return splits


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise SpflowError("HDF5 scenes need the hdf5 extra: pip install 'spflow-jax[hdf5]'.") from None
    return h5py


def _scored_sweeps(scene: Any, stamps: list[str]) -> set[str]:
    """Those with flow; where a leaderboard has marked some of them, only those."""
    labelled = {stamp for stamp in stamps if "flow" in scene[stamp]}
    return {stamp for stamp in labelled if "eval_mask" in scene[stamp]} or labelled


def _array(group: Any, name: str) -> np.ndarray:
    if name not in group:
        raise KeyError(f"{group.name}/{name}")
    if len(group[name]) > MOST_POINTS or group[name].size > MOST_POINTS * _MOST_COLUMNS:
        raise SpflowError(f"{group.file.filename} has a sweep past the limit of {MOST_POINTS:,} points.")
    return group[name][()]


def _sweep(remove_ground: bool, path: Path, stamp: str) -> Sweep:
    with reading(path), _h5py().File(path, "r") as scene:
        points = _array(scene[stamp], "lidar")[:, [0, 1, 2]]
    return prepare_sweep(Cloud(np.ascontiguousarray(points)), remove_ground)


def _read(sweep: Callable[..., Sweep], path: Path, source: str, target: str) -> RawPair:
    pair = sweep_pair(sweep(path, source), sweep(path, target))
    points = sweep(path, source).cloud.points
    with reading(path), _h5py().File(path, "r") as scene:
        group = scene[source]
        if "flow" not in group:
            return pair

        def column(name: str, default: int) -> np.ndarray:
            return (
                _array(group, name).reshape(len(points)) if name in group else np.full(len(points), default)
            )

        if "ego_motion" in group:
            ego_motion = _array(group, "ego_motion")
        else:
            ego_motion = np.linalg.solve(*(_array(scene[s], "pose").astype(float) for s in (target, source)))
        scored = np.logical_and.reduce(
            [column("flow_is_valid", 1), column("eval_mask", 1), column("ground_mask", 0) == 0]
        ) & (np.abs(points[:, :2]) < DEPTH_LIMIT).all(axis=1)
        category = column("flow_category_indices", 0)
        if not 0 <= category.min() <= category.max() < len(CATEGORIES):
            raise SpflowError(f"The categories of {path} are not those of Argoverse 2.")
        annotation = Annotation(RigidTransform(ego_motion.astype(float)).flow(points), category, scored)
        return pair._replace(flow=_array(group, "flow"), annotation=annotation)
