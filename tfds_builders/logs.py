"""Logs with true motion: LOG/scans/NAME.*, LOG/times.txt and LOG/truth/NAME.npz."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from spflow_jax.data.argoverse import CATEGORIES
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.dataset import Annotation
from spflow_jax.data.protocol import Protocol
from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.io.arrays import read_arrays, reading
from spflow_jax.io.logs import Scan
from spflow_jax.types import is_rigid
from tfds_builders.base import PairBuilder
from tfds_builders.folder import open_logs
from tfds_builders.records import Entry, RawPair
from tfds_builders.sweeps import Sweep, prepare_sweep, remembering, sweep_pair

_REACH = 50.0  # Metres.
# The truth's background, car, other vehicle, pedestrian and cyclist.
_CATEGORIES = np.array(
    [
        CATEGORIES.index(name)
        for name in ("NONE", "REGULAR_VEHICLE", "LARGE_VEHICLE", "PEDESTRIAN", "BICYCLIST")
    ]
)


class SpflowLogs(PairBuilder):
    """Whole sweeps with true flow. Logs inside a folder named `train` are the training split."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "a log that holds scans/, times.txt and truth/NAME.npz, or a folder of those."
    )
    PROTOCOL = Protocol(
        "methods see both whole sweeps; scored are points off the ground, with known flow, within 50 m"
    )
    OPTIONS = ("axes", "columns", "dt")

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        root = cls.raw_folder(config)
        splits: dict[str, list[Entry]] = {"train": [], "test": []}
        # A method that is scored has to find the ground itself.
        sweeps = {split: _sweeps(config.remove_ground and split == "train") for split in splits}
        up = (config.axes or cls.AXES).lower().replace("d", "u").index("u")
        for place, scans in open_logs(root, config).items():
            split = "train" if (root / place).parent.name == "train" else "test"
            for source, target in pairwise(scans):
                if (truth := root / place / "truth" / f"{source.name}.npz").exists():
                    read = partial(_read, sweeps[split], source, target, truth, up)
                    files, dt = (source.path, target.path, truth), target.time - source.time
                    splits[split].append(Entry((place / source.name).as_posix(), files, read, dt))
        return splits


def _sweeps(remove_ground: bool) -> Callable[[Scan], Sweep]:
    return remembering(lambda scan: prepare_sweep(scan.read(), remove_ground))


def _read(sweep: Callable[[Scan], Sweep], source: Scan, target: Scan, truth: Path, up: int) -> RawPair:
    points = sweep(source).cloud.points
    keys = ("ego_motion", "residual_flow", "category", "valid", "ground")
    ego_motion, residual, category, valid, ground = read_arrays(truth, *keys)
    with reading(truth):
        category = _CATEGORIES[category]
    if not is_rigid(ego_motion):
        raise SpflowError(f"The ego_motion of {truth} is not a rigid 4 × 4 matrix.")
    if {residual.shape, *((*field.shape, 3) for field in (category, valid, ground))} != {points.shape}:
        raise SpflowError(f"{truth} does not have one row for each of the {len(points):,} of {source.path}.")
    ego_flow = RigidTransform(ego_motion.astype(np.float64)).flow(points)
    near = np.hypot(*np.delete(points, up, axis=1).T) < _REACH
    annotation = Annotation(ego_flow, category, valid.astype(bool) & ~ground.astype(bool) & near)
    return sweep_pair(sweep(source), sweep(target))._replace(flow=ego_flow + residual, annotation=annotation)
