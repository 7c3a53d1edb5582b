"""What a run records: metrics.jsonl and TensorBoard events."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from spflow_jax.io.atomic import replacing

Row = dict[str, float]


class Recorder:
    """Continues the records from `step`, dropping later rows: the run is about to write those again."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path = folder / "metrics.jsonl"
        self.rows = [row for row in read_rows(self._path) if row["step"] <= step]
        with replacing(self._path) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in self.rows))
        (folder / "tensorboard").mkdir(exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        # The plain writer has no background thread, so a full disk is raised here, where it can be reported.
        self._events = RecordWriter((folder / "tensorboard" / name).open("wb"))
        self._event(0, file_version="brain.Event:2")
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))  # Hides later events likewise.

    def write(self, step: int, values: Row) -> None:
        self.rows.append({"step": step, **values})
        with self._path.open("a") as file:
            file.write(json.dumps(self.rows[-1]) + "\n")
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._event(step, summary=Summary(value=scalars))

    def show(self, step: int, picture: Path) -> None:
        with Image.open(picture) as opened:
            width, height = opened.size
        image = Summary.Image(width=width, height=height, encoded_image_string=picture.read_bytes())
        self._event(step, summary=Summary(value=[Summary.Value(tag="flow", image=image)]))

    def close(self) -> None:
        self._events.close()

    def _event(self, step: int, **content: object) -> None:
        self._events.write(Event(step=step, wall_time=time.time(), **content).SerializeToString())
        self._events.flush()


def read_rows(path: Path) -> list[Row]:
    rows = []
    for line in path.read_text().splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError):  # A kill can cut the last line short.
            rows.append(json.loads(line))
    return rows
