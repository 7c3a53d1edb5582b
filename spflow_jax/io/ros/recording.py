"""A ROS recording as a log."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.io.columns import cloud_from_columns
from spflow_jax.io.failures import parsing
from spflow_jax.io.names import SECOND, Naming
from spflow_jax.io.ros.chunks import Topic
from spflow_jax.io.ros.index import Entry, read_index
from spflow_jax.io.ros.point_cloud import message_columns
from spflow_jax.io.ros.storage import decode, frame_name, load, nanoseconds
from spflow_jax.io.ros.transforms import recorded_poses
from spflow_jax.io.scans import Log, LogOptions, Scan, known_poses
from spflow_jax.io.timeline import poses_from_file, times_from_file, times_from_names
from spflow_jax.types import Cloud

_PACKETS = re.compile(r"packet|velodynescan|pandarscan|lidarscan|udpframe", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class RecordedScan(Scan):
    """A PointCloud2 message, which `entry` locates in the file `path`."""

    entry: Entry

    def read(self) -> Cloud:
        with parsing(f"scan {self.name} of {self.path}", "a PointCloud2 message"):
            message = decode(self.entry.topic, load(self.path, self.entry.place))
            if nanoseconds(message.header) != self.entry.stamp:
                raise SpflowError("the recording has changed since it was opened. Run again.")
            return cloud_from_columns(message_columns(message), self.entry.stamp / SECOND)

    def signature(self) -> str:
        return self.entry.digest


def open_recording(path: Path, files: list[Path], options: LogOptions) -> Log:
    """One topic's clouds in time order. `path` is what the user named, and `files` hold its messages."""
    notes: list[str] = []
    topics, clouds = _read_indexes(path, files, notes)
    topic = _choose_topic(
        path, topics, Counter(entry.topic.name for _, entry in clouds), options.topic, notes
    )
    clouds = [(file, entry) for file, entry in clouds if entry.topic.name == topic]
    frames = sorted({entry.frame for _, entry in clouds})
    if len(frames) > 1:
        raise SpflowError(
            f"{topic} in {path} mixes the frames {', '.join(frames)}. Record each sensor on its own topic."
        )
    by_time = dict(
        sorted(
            dict(zip(_clock([entry for _, entry in clouds], notes)[::-1], clouds[::-1], strict=True)).items()
        )
    )
    if len(by_time) < len(clouds):
        notes.append(
            f"{len(clouds) - len(by_time)} clouds on {topic} repeat the time of another, and are left out."
        )
    if len(by_time) < 2:
        raise SpflowError(" ".join([f"{path} holds 1 scan on {topic}, and flow needs two.", *notes]))
    naming = Naming([f"{stamp:019d}" for stamp in by_time], list(by_time))
    stamps = times_from_names(naming, None)
    times = times_from_file(options.times, naming) if options.times else times_from_names(naming, options.dt)
    poses = None
    if options.poses is not None and (isinstance(options.poses, Path) or Path(options.poses).is_file()):
        poses = poses_from_file(
            Path(options.poses), naming, times if options.times else stamps, options.scale
        )
    elif options.poses is not None:
        poses = recorded_poses(files, topics, options.poses, frames[0], stamps)
        if np.isfinite(poses).all(axis=(1, 2)).sum() < 2:
            raise SpflowError(
                f"The poses from {options.poses} are not on the clock of the clouds in {path}. "
                "Leave out --poses."
            )
    rows = zip(
        naming.names, times.tolist(), known_poses(poses, len(times), notes), by_time.values(), strict=True
    )
    return Log([RecordedScan(name, time, pose, *cloud) for name, time, pose, cloud in rows], notes)


def _read_indexes(
    path: Path, files: list[Path], notes: list[str]
) -> tuple[set[Topic], list[tuple[Path, Entry]]]:
    topics, clouds, failures = set[Topic](), list[tuple[Path, Entry]](), []
    for file in files:
        try:
            index = read_index(file)
        except SpflowError as error:  # One part of a split bag, such as the last, may be lost.
            failures.append(error)
            notes.append(str(error))
            continue
        topics.update(index.topics)
        clouds += [(file, entry) for entry in index.clouds]
        if index.is_cut_short:
            notes.append(f"{file} was cut short. The scans before the cut are used.")
        if index.damaged:
            notes.append(f"{file} has {index.damaged} damaged chunks or messages, which are left out.")
    if len(failures) == len(files):
        raise failures[0]
    if path.is_dir():
        metadata = path / "metadata.yaml"
        if not metadata.is_file():
            notes.append(f"{path} has no metadata.yaml, so its recording may have been cut short.")
        else:
            listed = set(re.findall(r"([^\s/'\"]+\.(?:mcap|db3))\b", metadata.read_text(errors="replace")))
            if lost := sorted(name for name in listed if not any(file.name.endswith(name) for file in files)):
                notes.append(f"{path} lacks {', '.join(lost)}, so it is cut short or has a gap.")
    return topics, clouds


def _choose_topic(
    path: Path, topics: set[Topic], counts: Counter[str], asked: str | None, notes: list[str]
) -> str:
    if not counts:
        if packets := sorted({topic.name for topic in topics if _PACKETS.search(topic.kind)}):
            raise SpflowError(
                f"{path} holds raw packets ({', '.join(packets)}), not point clouds. Play it through the "
                "sensor's driver, and record the PointCloud2 topic that the driver publishes."
            )
        held = ", ".join(sorted({f"{topic.name} ({topic.kind})" for topic in topics})) or "none"
        raise SpflowError(
            " ".join([f"{path} holds no sensor_msgs/PointCloud2 message. Its topics: {held}.", *notes])
        )
    fitting = [name for name in counts if asked is None or frame_name(name) == frame_name(asked)]
    if len(fitting) != 1:
        cause = "several point cloud topics" if asked is None else f"no point clouds on {asked}"
        choices = ", ".join(f"{name} ({count} scans)" for name, count in sorted(counts.items()))
        raise SpflowError(f"{path} has {cause}. Choose with --topic: {choices}.")
    return fitting[0]


def _clock(clouds: list[Entry], notes: list[str]) -> list[int]:
    """The header times, unless the driver left them unset or its clock was set while it ran."""
    stamps, recorded = [entry.stamp for entry in clouds], [entry.recorded for entry in clouds]
    order = np.argsort(recorded, kind="stable")
    steps, true_steps = (np.diff(np.array(clock, float)[order]) for clock in (stamps, recorded))
    if len(set(stamps)) < min(len(set(recorded)), 2 + len(stamps) // 4):
        notes.append("The clouds' header times stand still, so the recorder's times are used.")
    elif ((steps < -SECOND) | (steps - true_steps > 3600 * SECOND)).any():
        notes.append("The clouds' header times jump, so the recorder's times are used.")
    else:
        return stamps
    return recorded
