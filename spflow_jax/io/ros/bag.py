"""The records of a ROS 1 bag, in file order. Its index, which a cut-off bag lacks, is not needed."""

from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag1.reader import Header, ReaderError, RecordType, read_uint32

from spflow_jax.errors import SpflowError
from spflow_jax.io.ros.chunks import (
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

_MAGIC = b"#ROSBAG V2.0\n"
_LONGEST_HEADER = 1 << 22  # Bytes, with a message's definition.
_BROKEN = (ReaderError, EOFError, KeyError, UnicodeError)


def walk_bag(path: Path, kinds: tuple[str, ...]) -> Contents:
    """Every topic, and the messages of the given kinds."""
    size, topics = path.stat().st_size, dict[int, Topic]()
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise SpflowError("it does not start as a ROS 1 bag of version 2.0 does.")
        header = _header(file)
        if header.get("encryptor"):
            raise SpflowError("it is encrypted. Run 'rosbag decrypt' on it.")
        file.seek(read_uint32(file), 1)
        # The index comes last, and the recorder writes its position only on closing.
        index = header.get_uint64("index_pos")
        is_whole = 0 < index < size or (index == size and not header.get_uint32("conn_count"))
        try:
            yield from _records(
                file, index if is_whole else size, Place(0, size), topics, kinds, is_chunk=False
            )
        except _BROKEN:
            is_whole = False
    if not is_whole:
        yield Damage(is_final=True)


def _header(file: BinaryIO) -> Header:
    if read_uint32(file) > _LONGEST_HEADER:
        raise EOFError
    file.seek(-4, 1)
    return Header.read(file)


def _records(
    file: BinaryIO, end: int, block: Place, topics: dict[int, Topic], kinds: tuple[str, ...], is_chunk: bool
) -> Contents:
    while file.tell() < end:
        header = _header(file)
        length, start = read_uint32(file), file.tell()
        match header.get_uint8("op"):
            case RecordType.CONNECTION:
                file.seek(-4, 1)
                kind = _header(file).get_string("type")
                topic = topics[header.get_uint32("conn")] = make_topic(
                    header.get_string("topic"), kind, "ros1"
                )
                yield topic
            case RecordType.MSGDATA if (
                known := topics.get(header.get_uint32("conn"))
            ) and known.kind in kinds:
                yield Message(
                    known, header.get_time("time"), block.part(start, length), read_exactly(file, length)
                )
            case RecordType.CHUNK if not is_chunk and header["compression"] == b"none":
                continue  # Its records follow, even where a killed recorder has left its length at 0.
            case RecordType.CHUNK if not is_chunk:
                packed = read_up_to(file, length)
                chunk = Place(start, len(packed), header.get_string("compression"), header.get_uint32("size"))
                try:
                    data = unpack(packed, chunk.codec, chunk.unpacked)
                    yield from _records(BytesIO(data), chunk.unpacked, chunk, topics, kinds, is_chunk=True)
                except (*_BROKEN, OSError, RuntimeError):
                    if len(packed) == length:
                        yield Damage(is_final=False)
        file.seek(start + length)
