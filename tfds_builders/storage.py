"""TFDS as this project uses it: offline, silent, without TensorFlow, and in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from tfds_builders.records import FIELDS, SCALARS, Record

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
    """Records of pairs, by default in array_record files.

    Shards are written as they come. TFDS's usual builder would sort an unshuffled split in memory, whole.
    """

    # The content version. Raise it when what is stored changes: a field, a cut, the scenes, the ground or
    # the teacher. Older builds are then redone.
    VERSION = tfds.core.Version("2.1.0")

    @staticmethod
    def shards(records: Iterator[Record], at_most: int) -> Sequence[Shard]:
        """Generators that TFDS calls in turn, which share out `records`."""

        def shard(size: int | None) -> Iterator[tuple[int, Record]]:
            for key, record in enumerate(islice(records, size)):
                yield key, record
                record.clear()  # TFDS keeps every example of a shard, only to count them.

        full = (at_most - 1) // _PAIRS_PER_SHARD
        return [partial(shard, _PAIRS_PER_SHARD)] * full + [partial(shard, None)]

    def _info(self) -> Any:
        arrays = {
            name: tfds.features.Tensor(shape=(None, *row), dtype=dtype, encoding="bytes")
            for name, (row, dtype) in FIELDS.items()
        }
        return _LocalInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(SCALARS | arrays),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _create_builder_config(self, builder_config: Any, version: Any) -> Any:
        """Options make their own config, which TFDS would warn of."""
        if isinstance(builder_config, tfds.core.BuilderConfig) and not self.BUILDER_CONFIGS:
            return builder_config
        return super()._create_builder_config(builder_config, version)

    def _example_writer(self) -> Any:
        plain = self.info.file_format == tfds.core.FileFormat.ARRAY_RECORD
        return _PlainWriter(self.info.file_format) if plain else super()._example_writer()

    def _log_download_bytes(self) -> None:
        """TFDS would print to standard output."""

    def _log_download_done(self) -> None:
        """TFDS would print to standard output."""
