"""Stored records, read for training. TFDS's general decoder would hold Python's lock for longer than a
GPU takes over the step, however many threads read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tensorflow_datasets.proto import tf_example_pb2

from tfds_builders.records import FIELDS, Record


class StoredRecords(Sequence[Record]):
    """The read-only arrays of each record of a built split, and its `source_size`."""

    def __init__(self, builder: Any, split: str) -> None:
        self._serialized = builder.as_data_source(split=split).data_source

    def __len__(self) -> int:
        return len(self._serialized)

    def __getitem__(self, index: Any) -> Any:
        stored = tf_example_pb2.Example.FromString(self._serialized[index]).features.feature
        arrays: dict[str, np.ndarray] = {
            name: np.frombuffer(stored[name].bytes_list.value[0], dtype).reshape(-1, *row)
            for name, (row, dtype) in FIELDS.items()
        }
        return arrays | {"source_size": stored["source_size"].int64_list.value[0]}
