"""Whole logs as a data set for SweepFlow. `rigid` labels each log once, looking both ways in time.

A log's pairs are cached as pillars, in files that training maps into memory.
"""

import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from spflow_jax.geometry.pillars import Pillars
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.io.cache import cache_folder
from spflow_jax.io.parallel import usable_cores
from spflow_jax.logs.fleet import worker_pool
from spflow_jax.logs.stream import track_log
from spflow_jax.losses.tiles import TileLabels
from spflow_jax.methods.protocol import ScanMethod, ScanPair, SceneMotion
from spflow_jax.methods.result import FlowEstimate
from spflow_jax.methods.rigid.config import RigidConfig
from spflow_jax.methods.rigid.pipeline import rigid_motion
from spflow_jax.methods.rigid.scan import Scan
from spflow_jax.methods.sweep_pair import SweepPair, sweep_pair
from spflow_jax.models.sweep_flow.tile import Tile
from spflow_jax.training.hindsight import Moment, with_hindsight
from spflow_jax.types import Cloud, valid_rows

_log = logging.getLogger("spflow_jax.datasets")

_FEWEST_WORKERS = 3  # One log keeps two cores busy by itself.
_LONG_AGO = 10.0  # Seconds.
_TEACHER = RigidConfig(searches=60)  # Labels are made once, so they can take longer.
_VERSION = 4  # Of what is cached. Raise it when pillars, the teacher or generated logs change.


class LabelledPair(NamedTuple):
    """Two whole sweeps, and the teacher's labels for the source's samples."""

    source: Tile
    target: Tile
    labels: TileLabels


class Drive(NamedTuple):
    """A log that is not read yet, and the pairs of it that a split takes."""

    content: str  # A digest of its scans and times.
    read: Callable[[], Iterable[tuple[Cloud | None, float]]]  # Each scan, or None if unreadable, and its time
    length: int  # In pairs.
    pairs: range


@dataclass(frozen=True)
class SweepDataset:
    """A random-access source of labelled pairs, in metres, in a levelled frame."""

    name: str
    split: str
    fingerprint: str
    stems: Sequence[Path] = field(repr=False)
    axes: str = "flu"
    has_colors = has_flow = False

    def __len__(self) -> int:
        return len(self.stems)

    def __getitem__(self, index: int) -> LabelledPair:
        return _read_pair(self.stems[index])

    @property
    def folder(self) -> Path:
        return _cache()

    def describe(self) -> str:
        return f"{self.name}, {self.split} split, {len(self):,} pairs of sweeps"

    def has_fingerprint(self, saved: str) -> bool:
        return saved == self.fingerprint


def labelled_pairs(drives: Sequence[Drive], axes: str | None) -> list[list[Path]]:
    """Where each drive's chosen pairs are cached. Logs that are not there yet are labelled first."""
    stems = []
    folders = [_cache() / f"{drive.content}-{_VERSION}" for drive in drives]
    missing = [(d, folder) for d, folder in zip(drives, folders, strict=True) if _stored(folder) is None]
    with tqdm(
        desc="Labelling", total=sum(d.length for d, _ in missing), unit="pair", delay=1, disable=None
    ) as bar:
        if (workers := min(usable_cores(), len(missing))) >= _FEWEST_WORKERS:
            with worker_pool(workers) as pool:
                tasks = {pool.submit(_cached, *task, axes): task[0].length for task in missing}
                for task in as_completed(tasks):
                    task.result()
                    bar.update(tasks[task])
        for drive, folder in zip(drives, folders, strict=True):
            labelled = _cached(drive, folder, axes, bar.update)
            stems.append([folder / str(number) for number in labelled if number in drive.pairs])
    wanted, found = sum(len(drive.pairs) for drive in drives), sum(map(len, stems))
    if wanted > found:
        _log.warning(
            "Left out %d of %d pairs, whose scans fit poorly or cannot be read.", wanted - found, wanted
        )
    return stems


def _cache() -> Path:
    return cache_folder() / "datasets" / "sweeps"


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.glob("*.npy")}


def _stored(folder: Path) -> list[int] | None:
    """The numbers of the pairs in `folder`, if its manifest shows it whole."""
    try:
        stored = json.loads((folder / "manifest.json").read_text())
    except (FileNotFoundError, ValueError):
        return None
    return list(stored["pairs"]) if stored["sizes"] == _sizes(folder) else None


def _cached(drive: Drive, folder: Path, axes: str | None, tick: Callable[[], object] = bool) -> list[int]:
    """The numbers of the drive's pairs in `folder`. If they must be labelled, `tick` is called after each."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if (pairs := _stored(folder)) is None:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            pairs = _label_log(drive, folder, axes, tick)
            (folder / "manifest.json").write_text(json.dumps({"pairs": pairs, "sizes": _sizes(folder)}))
    return pairs


def _label_log(drive: Drive, folder: Path, axes: str | None, tick: Callable[[], object]) -> list[int]:
    labelled = []
    for (number, pair), labels in with_hindsight(_moments(drive, axes, tick)):
        objects = np.searchsorted(np.union1d(labels.objects, [0]), labels.objects)
        _write_pair(
            folder / str(number), LabelledPair(pair.source, pair.target, labels._replace(objects=objects))
        )
        labelled.append(number)
    return labelled


def _moments(
    drive: Drive, axes: str | None, tick: Callable[[], object]
) -> Iterator[tuple[tuple[int, SweepPair], Moment]]:
    """The pairs with their numbers. Scans that do not fit each other, as across a gap, teach nothing."""
    numbers: list[int] = []
    solved: list[tuple[ScanPair, SceneMotion]] = []

    def scans() -> Iterator[tuple[Cloud, float, None]]:
        for number, (cloud, time) in enumerate(drive.read()):
            if cloud is not None and (rows := valid_rows(cloud.points)).any():
                numbers.append(number)
                yield cloud.take(rows), time, None

    def solve(pair: ScanPair) -> SceneMotion:
        solved.append((pair, rigid_motion.solve(pair)))
        return solved[-1][1]

    pose, time = RigidTransform.identity(), 0.0
    for index, (result, _) in enumerate(
        track_log(scans(), method=ScanMethod(solve), axes=axes, config=_TEACHER)
    ):
        given, motion = solved.pop(0)
        source, (target, dt, _) = given.source, given.witnesses[0]
        usable = not result.poor_fit and numbers[index + 1] == numbers[index] + 1
        if usable and (pair := sweep_pair(source, target, motion.ego, dt)):
            labels = _labels(pair, source, motion, result)
            yield (
                (numbers[index], pair),
                Moment(pair.source.pillars, labels, pose @ pair.level.inverse(), time, dt),
            )
        # No mover is carried over a step whose ego motion is unknown.
        pose, time = pose @ motion.ego.inverse(), time + dt + _LONG_AGO * result.poor_fit
        tick()


def _labels(pair: SweepPair, source: Scan, motion: SceneMotion, result: FlowEstimate) -> TileLabels:
    point_of = np.zeros(len(source.non_ground), int)
    point_of[source.voxels] = np.arange(len(source.voxels))
    rows = point_of[pair.surfels]
    ids = result.object_id[rows]
    flow = motion.residual[rows] @ motion.ego.rotation @ pair.level.rotation.T
    return TileLabels(flow * (ids > 0)[..., None], ids.clip(0), ids >= 0)


def _write_pair(stem: Path, pair: LabelledPair) -> None:
    """A table for each scan, with a row for each pillar. Only coordinates need more than 16 bits."""
    wide = {"points": np.float32, "sensor": np.float32, "time": np.float32, "objects": np.int16}
    for side, tile, labels in (("source", pair.source, pair.labels._asdict()), ("target", pair.target, {})):
        columns = tile.pillars._asdict() | labels | {"sensor": tile.sensor[None], "time": tile.time[None]}
        layout = [(name, wide.get(name, np.float16), column.shape[1:]) for name, column in columns.items()]
        table = np.empty(len(tile.pillars.counts), layout)
        for name, column in columns.items():
            table[name] = column
        np.save(stem.with_suffix(f".{side}.npy"), table)


def _read_pair(stem: Path) -> LabelledPair:
    tables = [
        np.asarray(np.load(stem.with_suffix(f".{side}.npy"), mmap_mode="r")) for side in ("source", "target")
    ]
    source, target = (
        Tile(Pillars._make(t[name] for name in Pillars._fields), t["sensor"][0], t["time"][0]) for t in tables
    )
    return LabelledPair(source, target, TileLabels._make(tables[0][name] for name in TileLabels._fields))
