"""Where a message lies in a recording, and reading it from there."""

import bz2
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from spflow_jax.errors import SpflowError

LARGEST_RECORD = 1 << 30  # Bytes. A longer one is damage.
_LZ4_RATIO = 256  # It cannot compress further.


class Topic(NamedTuple):
    """`kind` is the message type as ROS 2 spells it, and `encoding` is "ros1" or "cdr"."""

    name: str
    kind: str
    encoding: str


class Place(NamedTuple):
    """`size` bytes at `start` of a file. If they are compressed, also the part of them that is meant."""

    start: int
    size: int
    codec: str = ""
    unpacked: int = 0
    offset: int = 0
    length: int = 0

    def part(self, offset: int, length: int) -> "Place":
        return (
            self._replace(offset=offset, length=length) if self.codec else Place(self.start + offset, length)
        )


class Message(NamedTuple):
    """`time` is when it was recorded, in nanoseconds."""

    topic: Topic
    time: int
    place: Place
    data: bytes | memoryview


class Damage(NamedTuple):
    """A part of a recording that cannot be read. `is_final` if nothing after it can."""

    is_final: bool


# A topic comes before its messages.
Contents = Iterator[Topic | Message | Damage]


def make_topic(name: str, kind: str, encoding: str) -> Topic:
    package, _, leaf = kind.partition("/")
    return Topic(name, f"{package}/msg/{leaf}" if leaf and "/" not in leaf else kind, encoding)


def read_up_to(file: BinaryIO, size: int) -> bytes:
    """Unlike `read`, which sets memory aside for all that a damaged length asks for."""
    if size > 1 << 16:
        here = file.tell()
        size = min(size, file.seek(0, 2) - here, LARGEST_RECORD)
        file.seek(here)
    return file.read(size)


def read_exactly(file: BinaryIO, size: int) -> bytes:
    data = read_up_to(file, size)
    if len(data) != size:
        raise EOFError
    return data


def unpack(data: bytes | memoryview, codec: str, size: int = LARGEST_RECORD) -> bytes | memoryview:
    """At most `size` bytes. Of a chunk that was cut short, as many as can be had."""
    size = min(size, LARGEST_RECORD)
    match codec:
        case "":
            return data
        case "bz2":
            return bz2.BZ2Decompressor().decompress(data, size)
        case "lz4":
            from lz4.frame import LZ4FrameDecompressor

            return LZ4FrameDecompressor().decompress(data, min(size, _LZ4_RATIO * len(data)))
        case "zstd":
            if sys.version_info >= (3, 14):
                from compression import zstd
            else:
                from backports import zstd
            return zstd.ZstdDecompressor().decompress(data, size)
    raise SpflowError(f"its chunks are compressed with '{codec[:20]}', not with lz4, zstd or bz2.")


def read_place(path: Path, place: Place) -> bytes | memoryview:
    if not place.codec:
        return _read(path, place)
    chunk = _unpacked(path, place.part(0, 0), path.stat().st_ctime_ns)
    return memoryview(chunk)[place.offset : place.offset + place.length]


def _read(path: Path, place: Place) -> bytes:
    with path.open("rb") as file:
        file.seek(place.start)
        return read_exactly(file, place.size)


@lru_cache(maxsize=2)
def _unpacked(path: Path, chunk: Place, _changed: int) -> bytes | memoryview:
    """Remembered, because small scans share a chunk."""
    return unpack(_read(path, chunk), chunk.codec, chunk.unpacked)
