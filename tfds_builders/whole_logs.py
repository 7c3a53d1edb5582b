"""Whole logs for SweepFlow, the user's or generated ones. They are cached as pillars, not as records."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.selection import Selection
from spflow_jax.data.synthetic import generate_log
from spflow_jax.errors import SpflowError
from spflow_jax.io.logs import Log
from spflow_jax.training.sweeps import Drive, SweepDataset, labelled_pairs
from spflow_jax.types import Cloud
from tfds_builders.fingerprints import digest
from tfds_builders.folder import open_logs

log = logging.getLogger("spflow_jax.datasets")

_GENERATED_SWEEPS = 8  # In each log.
_UNSEEN = 100_000  # A seed beyond those of `drives`, which the shipped weights already know.
_MOST_HELD_OUT = 0.2  # Of the pairs.


class Sweeps:
    """The data set `sweeps`: the logs in `data.raw`, labelled by `rigid`."""

    @classmethod
    def find_drives(cls, config: DatasetConfig) -> list[Drive]:
        if config.raw is None:
            raise SpflowError("Set data.raw to a folder of scans, a ROS recording, or a folder of those.")
        root = Path(config.raw).expanduser().resolve()
        if not root.exists():
            raise SpflowError(f"data.raw is {root}, which does not exist.")
        drives = []
        for one in open_logs(root, config).values():
            scans = [(scan.signature(), round(scan.time - one[0].time, 5)) for scan in one]
            content = digest([scans, config.topic, config.columns, config.axes])
            drives.append(Drive(content, partial(_scans, one), len(one) - 1, range(len(one) - 1)))
        if not drives:
            raise SpflowError(f"{root} holds no log: no ROS recording, and no folder of two or more scans.")
        return drives

    @classmethod
    def find_splits(cls, config: DatasetConfig) -> dict[str, list[Drive]]:
        """Up to `holdout` pairs, and a fifth at most, are taken for validation from the ends of the logs."""
        drives = cls.find_drives(config)
        lengths = np.cumsum([0, *(drive.length for drive in drives)])
        share = min(config.holdout / lengths[-1], _MOST_HELD_OUT)
        found: dict[str, list[Drive]] = {"train": []}
        for drive, held in zip(drives, np.diff((share * lengths + 1e-6).astype(int)).tolist(), strict=True):
            # The pair before the held-out ones shares a scan with them.
            found["train"].append(
                drive._replace(pairs=drive.pairs[: -held - 1 if held else None : config.stride])
            )
            if held:
                found.setdefault("validation", []).append(drive._replace(pairs=drive.pairs[-held:]))
        found["train"] += [
            _generated_drive(_UNSEEN + n) for n in range(config.generated if config.raw else 0)
        ]
        return found

    @classmethod
    def open_split(
        cls, config: DatasetConfig, split: str, drives: list[Drive], teacher: Any, selection: Selection
    ) -> SweepDataset:
        stems = labelled_pairs(drives, config.axes)
        own = stems[: len(stems) - config.generated] if config.raw else stems
        if split == "train" and not any(own):
            raise SpflowError(
                "The teacher could label no pair of these logs. Check that their scans are consecutive "
                "sweeps of one sensor: `spflow estimate LOG -o OUT` reports the pairs that fit poorly."
            )
        fingerprint = digest([(drive.content, drive.pairs) for drive in drives])
        return SweepDataset(config.name, split, fingerprint, list(chain(*stems)))


class Drives(Sweeps):
    """The data set `drives`: `data.scenes` generated logs. The teacher sees their points and times alone."""

    @classmethod
    def find_drives(cls, config: DatasetConfig) -> list[Drive]:
        if config.raw is not None:
            raise SpflowError(
                "The data set 'drives' is generated. For the logs in data.raw, set data.name=sweeps."
            )
        return list(map(_generated_drive, range(config.scenes)))


def _generated_drive(seed: int) -> Drive:
    pairs = range(_GENERATED_SWEEPS - 1)
    return Drive(f"generated-{seed}", partial(_generated_scans, seed), len(pairs), pairs)


def _scans(one: Log) -> Iterator[tuple[Cloud | None, float]]:
    for scan in one:
        try:
            yield scan.read(), scan.time
        except SpflowError as error:
            log.warning("%s", error)
            yield None, scan.time


def _generated_scans(seed: int) -> Iterator[tuple[Cloud, float]]:
    """As published sweeps are: without point times, and either skewed or deskewed."""
    sweeps = generate_log(seed, _GENERATED_SWEEPS, rolling_shutter=seed % 4 > 0, untidy=seed % 5 > 0)
    return ((Cloud(sweep.cloud.points if seed % 4 == 1 else sweep.deskewed), sweep.time) for sweep in sweeps)
