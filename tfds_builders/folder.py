"""The user's own sweeps: one folder of them, or a folder of sequences."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from natsort import natsorted

from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.protocol import Protocol
from spflow_jax.errors import SpflowError
from spflow_jax.io.clouds import list_clouds, read_cloud
from tfds_builders.base import PairBuilder
from tfds_builders.layouts import entry
from tfds_builders.records import FEWEST_POINTS, Entry, RawPair
from tfds_builders.sweeps import prepare_sweep, remembering, sweep_pair

log = logging.getLogger("spflow_jax.datasets")

# Logs keep their poses, calibration and boxes in these formats too.
_TABLES = (".txt", ".csv", ".tsv", ".npy", ".npz", ".feather")


class SpflowFolder(PairBuilder):
    """Consecutive files of each folder, in natural order, without labels."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "a folder of two or more consecutive point cloud files, or at a folder of such folders."
    )
    PROTOCOL = Protocol("the ground removed, unless data.remove_ground is false")
    OPTIONS = ("remove_ground", "axes")

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        root = cls.raw_folder(config)
        sweep = remembering(lambda path: prepare_sweep(read_cloud(path), config.remove_ground))

        def read(source: Path, target: Path) -> RawPair:
            return sweep_pair(sweep(source), sweep(target))

        pairs = (pair for sequence in _sequences(root) for pair in pairwise(sequence))
        return {"train": [entry(a.relative_to(root).as_posix(), read, a, b) for a, b in pairs]}

    @property
    def axes(self) -> str:
        return (self.settings.axes or self.AXES).lower()


def _sequences(root: Path) -> list[list[Path]]:
    """Without the folders of other tables. If all look like those, reading them will name the fault."""
    found = [files for files in _listings(root, set()) if len(files) > 1]
    others = [files for files in found if len(found) > 1 and _is_other(files[0]) and _is_other(files[-1])]
    if len(others) in (0, len(found)):
        return found
    log.warning("Passed over %d folders whose files are not scans, such as %s.", len(others), others[0][0])
    return [files for files in found if files not in others]


def _is_other(path: Path) -> bool:
    try:
        return path.suffix.lower() in _TABLES and len(read_cloud(path).points) < FEWEST_POINTS
    except SpflowError:
        return True


def _listings(folder: Path, visited: set[Path]) -> Iterator[list[Path]]:
    """The clouds of each folder at any depth. A folder that links lead to twice counts once."""
    if folder.resolve() not in visited:
        visited.add(folder.resolve())
        yield list_clouds(folder)
        for child in natsorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
                yield from _listings(child, visited)
