"""One pass over a recording's file, which finds each cloud's time, digest and place."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spflow_jax.io.failures import parsing
from spflow_jax.io.ros.chunks import Damage, Message, Place, Topic
from spflow_jax.io.ros.point_cloud import POINT_CLOUD
from spflow_jax.io.ros.sqlite import has_journal
from spflow_jax.io.ros.storage import decode, frame_name, nanoseconds, walk
from spflow_jax.io.signatures import memo_path, recall, remember


class Entry(NamedTuple):
    """A cloud message. `stamp` is its header's time and `recorded` the recorder's, in nanoseconds."""

    topic: Topic
    place: Place
    stamp: int
    recorded: int
    frame: str
    digest: str


class Index(NamedTuple):
    """`damaged` counts the chunks and messages that were passed over."""

    topics: list[Topic]
    clouds: list[Entry]
    damaged: int
    is_cut_short: bool


def read_index(path: Path) -> Index:
    """The index of a file. The cache remembers it, so only the first opening reads the whole recording."""
    with parsing(path, "a ROS recording"):
        memo = None if has_journal(path) else memo_path(path, "recordings-1")
        with suppress(ValueError, TypeError):
            topics, clouds, damaged, is_cut_short = json.loads(recall(memo))
            entries = [Entry(Topic(*topic), Place(*place), *rest) for topic, place, *rest in clouds]
            return Index([Topic(*topic) for topic in topics], entries, damaged, is_cut_short)
        index = _scan(path)
    remember(memo, json.dumps(index).encode())
    return index


def _scan(path: Path) -> Index:
    topics, clouds, damage = set[Topic](), list[Entry](), list[bool]()
    for found in walk(path, (POINT_CLOUD,)):
        match found:
            case Topic():
                topics.add(found)
            case Damage(is_final):
                damage.append(is_final)
            case Message(topic, time, place, data):
                try:
                    header = decode(topic, data).header
                except Exception:  # rosbags' generated parsers raise whatever they run into.
                    damage.append(False)
                    continue
                digest = hashlib.sha256(data).hexdigest()
                clouds.append(
                    Entry(topic, place, nanoseconds(header), time, frame_name(header.frame_id), digest)
                )
    return Index(sorted(topics), clouds, damage.count(False), any(damage))
