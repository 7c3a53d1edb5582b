"""The user's own logs: folders of scans and ROS recordings."""

import logging
from itertools import pairwise
from pathlib import Path

from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.protocol import Protocol
from spflow_jax.errors import SpflowError
from spflow_jax.io.clouds import list_clouds
from spflow_jax.io.logs import Log, Scan, find_logs, open_log
from tfds_builders.base import PairBuilder
from tfds_builders.records import FEWEST_POINTS, Entry, RawPair
from tfds_builders.sweeps import prepare_sweep, remembering, sweep_pair

log = logging.getLogger("spflow_jax.datasets")

# Logs keep their poses, calibration and boxes in these formats too.
_TABLES = (".txt", ".csv", ".tsv", ".npy", ".npz", ".feather")


class SpflowFolder(PairBuilder):
    """Consecutive scans of each log, in time order, without labels."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "a folder of two or more consecutive point cloud files, a ROS recording, or a folder of those."
    )
    PROTOCOL = Protocol("the ground removed, unless data.remove_ground is false")
    OPTIONS = ("axes", "topic", "columns", "dt")

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        given = Path(config.raw or "").expanduser()
        root = given.resolve() if given.is_file() else cls.raw_folder(config)
        sweep = remembering(lambda scan: prepare_sweep(scan.read(), config.remove_ground))

        def pair(place: Path, source: Scan, target: Scan) -> Entry:
            def read() -> RawPair:
                return sweep_pair(sweep(source), sweep(target))

            files = tuple(dict.fromkeys((source.path, target.path)))
            return Entry(
                (place / source.name).as_posix(), files, read, target.time - source.time, (source, target)
            )

        logs = open_logs(root, config)
        return {"train": [pair(place, *scans) for place, one in logs.items() for scans in pairwise(one)]}


def open_logs(root: Path, config: DatasetConfig) -> dict[Path, Log]:
    """The logs in `root`, by their paths from there. Among several, one that does not open is reported."""
    paths = list(find_logs(root).values()) or [root] * (len(list_clouds(root)) > 1)
    logs, errors = {}, []
    for path in paths:
        try:
            logs[path.relative_to(root)] = open_log(
                path, dt=config.dt, topic=config.topic, columns=config.columns
            )
        except SpflowError as error:
            errors.append((path, error))
    if errors and not logs:
        raise errors[0][1]
    for path, cause in errors:
        log.warning("Left out %s. %s", path, cause)
    for note in (note for one in logs.values() for note in one.notes):
        log.warning("%s", note)
    # If all look like other tables, reading them will name the fault.
    others = [
        place for place, one in logs.items() if len(logs) > 1 and _is_other(one[0]) and _is_other(one[-1])
    ]
    if len(others) in (0, len(logs)):
        return logs
    log.warning(
        "Passed over %d folders whose files are not scans, such as %s.", len(others), root / others[0]
    )
    return {place: one for place, one in logs.items() if place not in others}


def _is_other(scan: Scan) -> bool:
    try:
        return scan.path.suffix.lower() in _TABLES and len(scan.read().points) < FEWEST_POINTS
    except SpflowError:
        return True
