"""Writing ROS recordings of each kind with rosbags, for the benchmark and the tests of reading them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from spflow_jax.io.logs import open_log

KINDS = ("bag", "bag-lz4", "bag-bz2", "db3", "db3-zstd", "mcap", "mcap-zstd")
START = 1_700_000_000 * 10**9
_FIELD_TYPES = {
    code: number for number, code in enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), 1)
}


class Recorder:
    """Makes and writes messages for one of `KINDS`: a container, and after a dash its compression."""

    def __init__(self, kind: str) -> None:
        self.container, _, self.codec = kind.partition("-")
        self.store = get_typestore(Stores.ROS1_NOETIC if self.container == "bag" else Stores.ROS2_HUMBLE)
        if "tf2_msgs/msg/TFMessage" not in self.store.types:
            definition = "geometry_msgs/TransformStamped[] transforms"
            self.store.register(get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))

    def message(self, kind: str, *fields: Any) -> Any:
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def header(self, stamp: int, frame: str) -> Any:
        time = self.message("builtin_interfaces/Time", *divmod(stamp, 10**9))
        return self.message("std_msgs/Header", *[0] * (self.container == "bag"), time, frame)

    def cloud(self, stamp: int, records: np.ndarray, frame: str = "lidar", row_padding: int = 0) -> Any:
        """A PointCloud2 with the layout of a structured array, which may be (height, width)."""
        grid = np.atleast_2d(records)
        layout: Any = records.dtype.fields
        fields = [
            self.message("sensor_msgs/PointField", name, offset, _FIELD_TYPES[kind.str[1:]], 1)
            for name, (kind, offset, *_) in layout.items()
        ]
        data = np.pad(grid.view(np.uint8), ((0, 0), (0, row_padding)))
        is_big = any(kind.str[0] == ">" for kind, *_ in layout.values())
        steps = (records.itemsize, data.shape[1])
        header = self.header(stamp, frame)
        return self.message(
            "sensor_msgs/PointCloud2", header, *grid.shape, fields, is_big, *steps, data.ravel(), False
        )

    def write(self, stem: Path, messages: Iterable[tuple[str, int, Any]]) -> Path:
        """Records each (topic, time in nanoseconds, message). Gives the .bag file or the ROS 2 folder."""
        writer: Any
        if self.container == "bag":
            writer = rosbag1.Writer(stem := stem.with_suffix(".bag"))
            if self.codec:
                writer.set_compression(writer.CompressionFormat[self.codec.upper()])
        else:
            is_mcap = self.container == "mcap"
            writer = rosbag2.Writer(
                stem, version=9, storage_plugin=rosbag2.StoragePlugin["MCAP" if is_mcap else "SQLITE3"]
            )
            if self.codec:
                mode = rosbag2.CompressionMode["STORAGE" if is_mcap else "MESSAGE"]
                writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
        serialize: Any = self.store.serialize_ros1 if self.container == "bag" else self.store.serialize_cdr
        connections = {}
        with writer:
            for topic, time, message in messages:
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, message.__msgtype__, typestore=self.store
                    )
                writer.write(connections[topic], time, serialize(message, message.__msgtype__))
        return stem


def record_log(log: Path, stem: Path, kind: str) -> Path:
    """A recording of a log's points, at their own precision, each recorded 30 ms after its header's time."""
    recorder, scans = Recorder(kind), open_log(log)

    def messages() -> Iterator[tuple[str, int, Any]]:
        for scan in scans:
            stamp = START + round((scan.time - scans[0].time) * 10**9)
            records = np.rec.fromarrays(list(scan.read().points.T), names="x,y,z")
            yield "/points", stamp + 30_000_000, recorder.cloud(stamp, records)

    return recorder.write(stem, messages())
