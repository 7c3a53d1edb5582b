"""`spflow show`: draw two scans and the flow between them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from spflow_jax.cli.estimate_options import add_estimate_options, estimate_files
from spflow_jax.errors import SpflowError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="the earlier scan")
    parser.add_argument("target", type=Path, help="the later scan")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .png or .html file")
    parser.add_argument(
        "--flow", type=Path, metavar="FILE", help="stored flow (.npz or .npy); by default it is estimated"
    )
    parser.add_argument(
        "--truth", type=Path, metavar="FILE", help="true flow (.npz or .npy), to draw the error"
    )
    add_estimate_options(parser)


def run(arguments: Namespace) -> None:
    import numpy as np

    from spflow_jax.io.clouds import read_cloud
    from spflow_jax.io.flows import read_flow
    from spflow_jax.viz import check_picture_path, save_flow_picture

    check_picture_path(arguments.output)
    truth = read_flow(arguments.truth)["flow"] if arguments.truth else None
    if arguments.flow is None:
        source, target, result = estimate_files(arguments)
        fields = {name: getattr(result, name) for name in ("flow", "residual_flow", "poor_fit")}
    elif arguments.method or arguments.checkpoint or arguments.poses or arguments.ego_motion:
        raise SpflowError("--flow draws stored flow. Leave it out to estimate with the other options.")
    else:
        source, target, fields = (
            read_cloud(arguments.source),
            read_cloud(arguments.target),
            read_flow(arguments.flow),
        )
        if "points" in fields and not np.array_equal(fields["points"], source.points, equal_nan=True):
            raise SpflowError(f"{arguments.flow} holds the flow of another source than {arguments.source}.")
    warning = " (poor fit)" if fields.get("poor_fit") else ""
    save_flow_picture(
        arguments.output,
        source.points,
        target.points,
        fields["flow"],
        truth,
        arguments.axes,
        residual_flow=fields.get("residual_flow"),
        title=f"{arguments.source.name} to {arguments.target.name}{warning}",
    )
    print(arguments.output)
