"""`spflow estimate`: flow between two scans, or along a folder of scans."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from spflow_jax.cli.estimate_options import add_estimate_options, estimate_files
from spflow_jax.errors import SpflowError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="the earlier scan, or a folder of scans")
    parser.add_argument("target", type=Path, nargs="?", help="the later scan")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="a .npz, .ply or .csv file; for a folder, a folder"
    )
    parser.add_argument(
        "--format", choices=("npz", "ply", "csv"), help="of a folder's outputs (default: npz)"
    )
    add_estimate_options(parser)


def run(arguments: Namespace) -> int:
    if arguments.target is not None:
        return _run_pair(arguments)
    if not arguments.source.is_dir():
        raise SpflowError(f"{arguments.source} is not a folder. Give a folder of scans, or two scans.")
    return _run_sequence(arguments)


def _run_pair(arguments: Namespace) -> int:
    import numpy as np

    from spflow_jax.io.flows import flow_format, write_flow

    output = arguments.output
    if arguments.format not in (None, flow_format(output)):
        raise SpflowError(f"{output} does not end with .{arguments.format}. Two scans need no --format.")
    inputs = (arguments.source, arguments.target, arguments.poses, arguments.ego_motion, arguments.checkpoint)
    if output.exists() and any(path and Path(path).exists() and output.samefile(path) for path in inputs):
        raise SpflowError(f"{output} is one of the inputs. Name another file for the flow.")
    source, _, result = estimate_files(arguments)
    write_flow(output, source, result)
    print(
        f"{output}: {len(result.flow):,} points, {result.moving.sum():,} moving, "
        f"mean flow {np.nanmean(np.linalg.norm(result.flow, axis=1)):.3f}, "
        f"fit {result.fit:.2f}{' (poor)' if result.poor_fit else ''}"
    )
    return 0


def _run_sequence(arguments: Namespace) -> int:
    from spflow_jax.logs.folder import estimate_sequence

    if arguments.ego_motion:
        raise SpflowError("--ego-motion is for two scans. For a folder, give --poses.")
    report = estimate_sequence(
        arguments.source,
        arguments.output,
        arguments.method,
        arguments.checkpoint,
        axes=arguments.axes,
        poses=arguments.poses,
        scale=arguments.scale,
        kind=arguments.format or "npz",
    )
    print(f"{arguments.output}: {len(report.written)} written, {len(report.kept)} already up to date")
    if report.poor_fits:
        print(f"Poor fit from: {', '.join(path.name for path in report.poor_fits)}")
    if report.skipped:
        raise SpflowError(f"Some pairs have no flow. Skipped: {', '.join(report.skipped)}.")
    return 0
