"""The records of an MCAP file, in file order. Its summary, which a cut-off file lacks, is not needed."""

import struct
import zlib
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from spflow_jax.errors import SpflowError
from spflow_jax.io.ros.chunks import (
    LARGEST_RECORD,
    Contents,
    Damage,
    Message,
    Place,
    Topic,
    make_topic,
    read_exactly,
    read_up_to,
    unpack,
)

_MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 2, 3, 4, 5, 6, 15


def walk_mcap(path: Path, kinds: tuple[str, ...]) -> Contents:
    """Every topic, and the messages of the given kinds."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise SpflowError("it does not start as an MCAP file does.")
        try:
            # One more than the size: a whole file ends at its closing record, not by running out.
            yield from _Walker(kinds).records(file, size + 1, Place(0, size), is_chunk=False)
        except (EOFError, UnicodeError):
            yield Damage(is_final=True)


class _Walker:
    def __init__(self, kinds: tuple[str, ...]) -> None:
        self.kinds = kinds
        self.schemas: dict[int, str] = {}
        self.topics: dict[int, Topic] = {}

    def records(self, file: BinaryIO, end: int, block: Place, is_chunk: bool) -> Contents:
        while file.tell() < end:
            opcode, length = _take(file, "<BQ")
            stop = file.tell() + length
            if opcode in (_DATA_END, _FOOTER) and not is_chunk:
                return
            if opcode == _SCHEMA:
                (number,) = _take(file, "<H")
                self.schemas[number] = _text(file)
            elif opcode == _CHANNEL:
                number, schema = _take(file, "<HH")
                self.topics[number] = make_topic(
                    _text(file), self.schemas.get(schema, "no type"), _text(file)
                )
                yield self.topics[number]
            elif opcode == _MESSAGE:
                channel, _, time, _ = _take(file, "<HIQQ")
                if (topic := self.topics.get(channel)) and topic.kind in self.kinds and stop >= file.tell():
                    size = stop - file.tell()
                    yield Message(topic, time, block.part(file.tell(), size), read_exactly(file, size))
            elif opcode == _CHUNK and not is_chunk:
                yield from self._chunk(file)
            if opcode == 0 or stop > end:  # Zeros are space that was never written.
                raise EOFError
            file.seek(stop)

    def _chunk(self, file: BinaryIO) -> Contents:
        _, _, unpacked, checksum = _take(file, "<QQQI")
        codec, (length,), start = _text(file), _take(file, "<Q"), file.tell()
        packed = read_up_to(file, length)
        is_whole = len(packed) == length
        try:
            data = unpack(packed, codec, unpacked)
            if is_whole and checksum and zlib.crc32(data) != checksum:
                raise EOFError
            chunk = Place(start, len(packed), codec, unpacked)
            yield from self.records(BytesIO(data), min(unpacked, LARGEST_RECORD), chunk, is_chunk=True)
        except SpflowError:
            raise
        except Exception:  # Each codec has an exception of its own.
            if is_whole:
                yield Damage(is_final=False)


def _take(file: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, read_exactly(file, struct.calcsize(layout)))


def _text(file: BinaryIO) -> str:
    (length,) = _take(file, "<I")
    if length > 1 << 16:
        raise EOFError
    return read_exactly(file, length).decode()
