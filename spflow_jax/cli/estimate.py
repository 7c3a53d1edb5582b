"""`spflow estimate`: flow between two scans, along a log, or along many logs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from spflow_jax.cli.estimate_options import add_estimate_options, estimate_files, estimate_options, refuse
from spflow_jax.cli.log_options import log_options
from spflow_jax.errors import SpflowError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        help="the earlier scan; a folder of scans or a ROS recording; or a folder of those",
    )
    parser.add_argument("target", type=Path, nargs="?", help="the later scan")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="a .npz, .ply or .csv file; for logs, a folder"
    )
    parser.add_argument(
        "--format",
        choices=("npz", "ply", "csv", "compact"),
        help="of the flow files (default: npz); compact is a small .npz that is read beside its scan",
    )
    group = parser.add_argument_group("logs")
    group.add_argument(
        "--map", type=Path, metavar="FILE", help="write the static scene as .ply, .pcd, .las or .laz"
    )
    workers = group.add_mutually_exclusive_group()
    workers.add_argument("--jobs", type=int, metavar="N", help="logs at once (default: one on each core)")
    workers.add_argument("--scheduler", metavar="ADDRESS", help="run the logs on this Dask cluster")
    add_estimate_options(parser)


def run(arguments: Namespace) -> None:
    (_run_logs if arguments.target is None else _run_pair)(arguments)


def _run_pair(arguments: Namespace) -> None:
    import numpy as np

    from spflow_jax.io.flows import flow_format, write_flow

    refuse(arguments, "map jobs scheduler", "is for logs, not for two scans.")
    output = arguments.output
    inputs = (arguments.source, arguments.target, arguments.poses, arguments.ego_motion, arguments.checkpoint)
    if output.exists() and any(path and Path(path).exists() and output.samefile(path) for path in inputs):
        raise SpflowError(f"{output} is one of the inputs. Name another file for the flow.")
    kind = flow_format(output, arguments.format)
    source, _, result = estimate_files(arguments)
    write_flow(output, source, result, kind, arguments.scale or 1.0)
    print(
        f"{output}: {len(result.flow):,} points, {result.moving.sum():,} moving, "
        f"mean flow {np.nanmean(np.linalg.norm(result.flow, axis=1)):.3f}, "
        f"fit {result.fit:.2f}{' (poor)' if result.poor_fit else ''}"
    )


def _run_logs(arguments: Namespace) -> None:
    from spflow_jax.logs.estimation import estimate_log

    refuse(arguments, "ego_motion", "is for two scans. For a log, give --poses.")
    reports = estimate_log(
        arguments.source,
        arguments.output,
        format=arguments.format or "npz",
        map=arguments.map,
        jobs=arguments.jobs,
        scheduler=arguments.scheduler,
        **log_options(arguments),
        **estimate_options(arguments),
    )
    print(*reports, sep="\n")
    failed = [str(report.log) for report in reports if report.error]
    if failed:
        raise SpflowError(f"{len(failed)} of {len(reports)} logs failed: {', '.join(failed)}.")
    if skipped := [name for report in reports for name in report.skipped]:
        raise SpflowError(f"Some scans have no flow. Skipped: {', '.join(skipped)}.")
