"""The options of `estimate` that `spflow estimate` and `spflow show` share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from spflow_jax.errors import SpflowError

if TYPE_CHECKING:
    from spflow_jax.methods.estimation import FlowEstimate
    from spflow_jax.types import Cloud


def add_estimate_options(parser: ArgumentParser) -> None:
    parser.add_argument("--method", metavar="M", help="rigid (default), network, plga, icp, fgr, cpd or zero")
    parser.add_argument("--checkpoint", metavar="RUN", help="a run's folder; implies --method network")
    parser.add_argument(
        "--axes",
        help="where x, y and z point, as letters of f/b, l/r and u/d: flu for LiDAR, rdf for cameras",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="metres per unit: 0.001 for millimetres")
    known = parser.add_mutually_exclusive_group()
    known.add_argument("--poses", type=Path, metavar="FILE", help="one known sensor-to-world pose a scan")
    known.add_argument(
        "--ego-motion",
        type=Path,
        metavar="FILE",
        help="the known matrix from the source's frame to the target's",
    )


def estimate_files(arguments: Namespace) -> tuple["Cloud", "Cloud", "FlowEstimate"]:
    """The source and target that the arguments name, and the flow between them."""
    from spflow_jax.io.clouds import read_cloud
    from spflow_jax.io.poses import read_motions, read_poses
    from spflow_jax.methods.estimation import MOST_POINTS, estimate

    known = None
    if arguments.poses:
        known = read_motions(arguments.poses, 2)[0]
    elif arguments.ego_motion:
        known = read_poses(arguments.ego_motion, 1)[0]
    source, target = (read_cloud(path, MOST_POINTS) for path in (arguments.source, arguments.target))
    options = {"axes": arguments.axes, "scale": arguments.scale, "ego_motion": known}
    try:
        return source, target, estimate(source, target, arguments.method, arguments.checkpoint, **options)
    except SpflowError as error:
        raise SpflowError(f"No flow from {arguments.source} to {arguments.target}. {error}") from error
