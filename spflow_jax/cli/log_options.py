"""The options that choose how a log is read."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any


def add_log_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading")
    clock = group.add_mutually_exclusive_group()
    clock.add_argument(
        "--times",
        type=Path,
        metavar="FILE",
        help="one time for each scan (default: a recording's header times; a times.txt or timestamps.txt "
        "in or beside the folder; times in the scans' names)",
    )
    clock.add_argument(
        "--dt", type=float, metavar="S", help="seconds from one scan to the next (0.1 if nothing gives times)"
    )
    group.add_argument("--topic", help="the PointCloud2 topic, if a recording has several")
    group.add_argument(
        "--poses",
        metavar="FILE|TOPIC|tf[:FRAME]",
        help="sensor-to-world poses to use in place of the estimated ego motion: a KITTI, TUM or EuRoC file, "
        "or a recording's odometry topic or TF tree",
    )
    group.add_argument(
        "--columns",
        metavar="NAMES",
        help="what each column holds, where a file does not say: x,y,z,intensity,ring or time,x,y,z",
    )


def log_options(arguments: Namespace) -> dict[str, Any]:
    """The keyword arguments of `open_log`."""
    return {name: getattr(arguments, name) for name in ("times", "dt", "topic", "poses", "columns")}
