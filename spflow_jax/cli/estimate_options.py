"""The options of `estimate` that `spflow estimate` and `spflow show` share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spflow_jax.cli.log_options import add_log_options
from spflow_jax.errors import SpflowError

if TYPE_CHECKING:
    from spflow_jax.methods.estimation import FlowEstimate
    from spflow_jax.types import Cloud


def add_estimate_options(parser: ArgumentParser) -> None:
    add_log_options(parser)
    group = parser.add_argument_group("estimating")
    group.add_argument(
        "--method", metavar="M", help="rigid (default), network, plga, icp, fgr, cpd, zero or an import path"
    )
    group.add_argument("--checkpoint", metavar="RUN", help="a run's folder; implies --method network")
    group.add_argument(
        "--axes",
        help="where x, y and z point, as letters of f/b, l/r and u/d: flu for LiDAR, rdf for cameras",
    )
    group.add_argument("--scale", type=float, help="metres per unit: 0.001 for millimetres")
    group.add_argument(
        "--ego-motion",
        type=Path,
        metavar="FILE",
        help="for two scans, the known matrix from the source's frame to the target's",
    )


def estimate_options(arguments: Namespace) -> dict[str, Any]:
    """The keyword arguments of `estimate` that were given, and that a pair and a log both take."""
    options = {name: getattr(arguments, name) for name in ("method", "checkpoint", "axes", "scale")}
    return {name: value for name, value in options.items() if value is not None}


def refuse(arguments: Namespace, names: str, reason: str) -> None:
    """Raise SpflowError if any of the options `names` was given, where it would have no effect."""
    for name in names.split():
        if getattr(arguments, name) is not None:
            raise SpflowError(f"--{name.replace('_', '-')} {reason}")


def read_pair(arguments: Namespace) -> list["Cloud"]:
    """The source and the target that the arguments name."""
    from spflow_jax.io.clouds import read_cloud

    refuse(arguments, "topic", "is for a recording, not for two scans.")
    paths = arguments.source, arguments.target
    return [read_cloud(path, columns=arguments.columns, scale=arguments.scale or 1.0) for path in paths]


def estimate_files(arguments: Namespace) -> tuple["Cloud", "Cloud", "FlowEstimate"]:
    """The source and target that the arguments name, and the flow between them."""
    from spflow_jax.io.poses import read_motions, read_poses
    from spflow_jax.io.times import read_times
    from spflow_jax.methods.estimation import estimate

    options, scale = estimate_options(arguments), arguments.scale or 1.0
    if arguments.poses:
        refuse(arguments, "ego_motion", "and --poses say the same thing. Give one of them.")
        options["ego_motion"] = read_motions(Path(arguments.poses), 2, scale)[0]
    elif arguments.ego_motion:
        options["ego_motion"] = read_poses(arguments.ego_motion, 1, scale)[0]
    if arguments.times:
        times = read_times(arguments.times)
        if len(times) != 2:
            raise SpflowError(f"{arguments.times} holds {len(times)} times, not 2. Give --dt for two scans.")
        options["dt"] = float(times[1] - times[0])
    elif arguments.dt is not None:
        options["dt"] = arguments.dt
    source, target = read_pair(arguments)
    try:
        return source, target, estimate(source, target, **options)
    except SpflowError as error:
        raise SpflowError(f"No flow from {arguments.source} to {arguments.target}. {error}") from error
