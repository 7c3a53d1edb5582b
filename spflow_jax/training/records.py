"""What a run records: metrics.jsonl and TensorBoard events."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import image, scalar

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
        # The plain writer has no background thread, so a full disk is raised here, where it can be reported.
        self._events = EventsWriter(str(folder.resolve() / "tensorboard" / "events"), f".{os.getpid()}")
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))  # Hides later events likewise.

    def write(self, step: int, values: Row) -> None:
        self.rows.append({"step": step, **values})
        with self._path.open("a") as file:
            file.write(json.dumps(self.rows[-1]) + "\n")
        for name, value in values.items():
            self._event(step, summary=scalar(name, value))

    def show(self, step: int, picture: Path) -> None:
        with Image.open(picture) as opened:
            self._event(step, summary=image("flow", np.asarray(opened.convert("RGB")), dataformats="HWC"))

    def close(self) -> None:
        self._events.close()

    def _event(self, step: int, **content: object) -> None:
        self._events.write_event(Event(step=step, wall_time=time.time(), **content))
        self._events.flush()


def read_rows(path: Path) -> list[Row]:
    rows = []
    for line in path.read_text().splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError):  # A kill can cut the last line short.
            rows.append(json.loads(line))
    return rows
