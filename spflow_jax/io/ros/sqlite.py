"""The messages of a ROS 2 bag in SQLite. A message's place starts at its row."""

import sqlite3
from contextlib import closing
from pathlib import Path

from spflow_jax.io.ros.chunks import Contents, Damage, Message, Place, make_topic


def walk_sqlite(path: Path, kinds: tuple[str, ...]) -> Contents:
    """Every topic, and the messages of the given kinds."""
    with closing(_connect(path)) as database:
        rows = database.execute("SELECT id, name, type, serialization_format FROM topics")
        topics = {number: make_topic(*fields) for number, *fields in rows}
        yield from topics.values()
        wanted = [number for number, topic in topics.items() if topic.kind in kinds]
        # One row at a time, because a cursor reads ahead and would lose the last whole one.
        query = (
            "SELECT id, topic_id, timestamp, data FROM messages "
            f"WHERE id > ? AND topic_id IN ({', '.join('?' * len(wanted))}) ORDER BY id LIMIT 1"
        )
        last = -1
        try:
            while row := database.execute(query, (last, *wanted)).fetchone():
                if row[0] <= last:  # A damaged tree can lead in a circle.
                    raise sqlite3.DatabaseError
                last, topic, time, data = row
                yield Message(topics[topic], time, Place(last, len(data)), data)
        except sqlite3.DatabaseError:
            yield Damage(is_final=True)


def read_row(path: Path, place: Place) -> bytes:
    with closing(_connect(path)) as database:
        return database.execute("SELECT data FROM messages WHERE id = ?", (place.start,)).fetchone()[0]


def has_journal(path: Path) -> bool:
    """Whether the recorder was killed with messages still in SQLite's write-ahead log."""
    journal = path.with_name(f"{path.name}-wal")
    return journal.exists() and journal.stat().st_size > 0


def _connect(path: Path) -> sqlite3.Connection:
    mode = "mode=ro" if has_journal(path) else "immutable=1"
    database = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)
    database.execute("PRAGMA writable_schema = ON")  # Otherwise a file that was cut short does not open.
    return database
