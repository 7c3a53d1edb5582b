"""TFDS as this project uses it: offline, silent, without TensorFlow, and in bounded memory."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from filelock import BaseFileLock, FileLock

from tfds_builders.records import FIELDS, Record

_PAIRS_PER_SHARD = 1024
Shard = Callable[[], Iterator[tuple[int, Record]]]


class _PlainWriter(tfds.core.writer.ExampleWriter):
    """Coordinates hardly compress, and training would pay to unpack them at every step."""

    def write(self, path: Path, examples: Iterable[tuple[int, bytes]]) -> None:
        writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
        try:
            for _, example in examples:
                writer.write(example)
            writer.close()
        except RuntimeError as error:
            if writer.ok():
                raise
            raise OSError(f"Cannot write {path}: {error}") from error


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would look for a description online, and leave a temporary folder behind each time."""


class RecordStore(tfds.core.ShardBasedBuilder):
    """One split of records in a folder of its own.

    Shards are written as they come. TFDS's usual builder would sort an unshuffled split in memory, whole.
    """

    # The content version. Raise it when what is stored changes: a field, a cut, the scenes, the ground or
    # the teacher. Older builds are then redone.
    VERSION = tfds.core.Version("1.1.0")

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not self._is_whole():
            with self._locked():  # Waits for a build that is under way.
                if not self._is_whole():
                    self._discard()
        super().__init__(data_dir=folder, file_format="array_record")

    def build(self) -> Any:
        """Build, unless this or another process has. Gives a read-only builder, which holds no raw data."""
        if not self._is_whole():
            with self._locked():
                if not self._is_whole():
                    self._discard()
                    offline = tfds.download.DownloadConfig(try_download_gcs=False)
                    self.download_and_prepare(download_dir=self.folder, download_config=offline)
                    (self.folder / "finished").write_text(self._inventory())
        return tfds.builder_from_directory(self.data_dir)

    def _locked(self) -> BaseFileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "lock")

    def _inventory(self) -> str:
        files = sorted(self.folder.glob(f"{self.name}/{self.VERSION}/*"))
        return "".join(f"{file.name} {file.stat().st_size}\n" for file in files)

    def _is_whole(self) -> bool:
        """Whether a build finished and still has every file at its size. Cache cleaners take some away."""
        try:
            return (self.folder / "finished").read_text() == self._inventory() != ""
        except FileNotFoundError:
            return False

    def _discard(self) -> None:
        """Remove what a killed or damaged build left."""
        (self.folder / "finished").unlink(missing_ok=True)
        shutil.rmtree(self.folder / self.name, ignore_errors=True)

    @staticmethod
    def shards(records: Iterator[Record], at_most: int) -> list[Shard]:
        """Generators that TFDS calls in turn, which share out `records`."""

        def shard(size: int | None) -> Iterator[tuple[int, Record]]:
            for key, record in enumerate(islice(records, size)):
                yield key, record
                record.clear()  # TFDS keeps every example of a shard, only to count them.

        full = (at_most - 1) // _PAIRS_PER_SHARD
        return [lambda: shard(_PAIRS_PER_SHARD)] * full + [lambda: shard(None)]

    def _info(self) -> Any:
        features = {
            name: tfds.features.Tensor(shape=(None, *row), dtype=dtype, encoding="bytes")
            for name, (row, dtype) in FIELDS.items()
        }
        return _LocalInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _example_writer(self) -> _PlainWriter:
        return _PlainWriter(self.info.file_format)

    def _log_download_bytes(self) -> None:
        """TFDS would print to standard output."""

    def _log_download_done(self) -> None:
        """TFDS would print to standard output."""
