"""The files of a recording, and the messages in them, whichever container holds them."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from natsort import natsorted

from spflow_jax.errors import SpflowError
from spflow_jax.io.ros.chunks import Contents, Place, Topic, read_place, unpack
from spflow_jax.io.ros.mcap import walk_mcap
from spflow_jax.io.ros.sqlite import read_row, walk_sqlite

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

ENDING = re.compile(r"\.(bag(\.active)?|(mcap|db3)(\.zstd)?)$", re.IGNORECASE)
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def recording_files(path: Path) -> list[Path]:
    """The file that `path` is, or the parts of the ROS 2 bag that it is; or none."""
    if not path.is_dir():
        return [path] if ENDING.search(path.name) and path.exists() else []
    files = natsorted(file for file in path.iterdir() if ENDING.search(file.name) and file.name[0] != ".")
    files = [file for file in files if file.suffix != ".zstd" or file.with_suffix("") not in files]
    # A killed recorder leaves no metadata.yaml, but names its parts after the folder.
    part = re.compile(rf"{re.escape(path.resolve().name)}_\d+\.(mcap|db3)")
    return files if (path / "metadata.yaml").is_file() or all(part.fullmatch(f.name) for f in files) else []


def walk(path: Path, kinds: tuple[str, ...]) -> Contents:
    """A file's topics, its messages of the given kinds, and any damage, in flat memory."""
    match path.suffix.lower():
        case ".zstd":
            raise SpflowError(
                "it is compressed as a whole, so it cannot be read in parts. Run 'zstd -d' on it."
            )
        case ".db3":
            return walk_sqlite(path, kinds)
        case ".mcap":
            return walk_mcap(path, kinds)
    from spflow_jax.io.ros.bag import walk_bag

    return walk_bag(path, kinds)


def load(path: Path, place: Place) -> bytes | memoryview:
    """The serialised message at a place in a recording's file."""
    return read_row(path, place) if path.suffix.lower() == ".db3" else read_place(path, place)


def decode(topic: Topic, data: bytes | memoryview) -> Any:
    """A message of one of ROS's standard types."""
    if topic.encoding == "ros1":
        return _types("ROS1_NOETIC").deserialize_ros1(data, topic.kind)
    if data[:4] == _ZSTD_MAGIC:  # ROS 2 can compress each message by itself.
        data = unpack(data, "zstd")
    return _types("LATEST").deserialize_cdr(data, topic.kind)


@cache
def _types(release: str) -> "Typestore":
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores[release])
    for kind in ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"):
        if kind not in store.types:
            store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", kind))
    return store


def nanoseconds(header: Any) -> int:
    return header.stamp.sec * 10**9 + header.stamp.nanosec


def frame_name(name: str) -> str:
    """ROS 1 wrote some with a slash."""
    return name.lstrip("/")
