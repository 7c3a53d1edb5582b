"""The user's own sweeps: one folder of them, or a folder of sequences."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from natsort import natsorted

from spflow_jax.io.clouds import list_clouds, read_cloud
from tfds_builders.base import PairBuilder
from tfds_builders.config import DatasetConfig
from tfds_builders.layouts import entry
from tfds_builders.protocol import Protocol
from tfds_builders.records import Entry, RawPair
from tfds_builders.sweeps import GROUND_CODE, prepare_sweep, remembering, sweep_pair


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

        pairs = (pair for sequence in _sequences(root, set()) for pair in pairwise(sequence))
        return {"train": [entry(a.relative_to(root).as_posix(), read, a, b) for a, b in pairs]}

    @property
    def code(self) -> tuple[str, ...]:
        return GROUND_CODE if self.settings.remove_ground else ()

    @property
    def axes(self) -> str:
        return (self.settings.axes or self.AXES).lower()


def _sequences(folder: Path, visited: set[Path]) -> Iterator[list[Path]]:
    """The clouds of each folder at any depth. A folder that links lead to twice counts once."""
    if folder.resolve() not in visited:
        visited.add(folder.resolve())
        yield list_clouds(folder)
        for child in natsorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
                yield from _sequences(child, visited)
