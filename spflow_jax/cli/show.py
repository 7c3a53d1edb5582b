"""`spflow show`: draw a log's results, or two scans and the flow between them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from spflow_jax.cli.estimate_options import add_estimate_options, estimate_files, read_pair, refuse

_ESTIMATING = "method checkpoint poses ego_motion times dt"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, help="a log's results from `spflow estimate`, or the earlier scan"
    )
    parser.add_argument("target", type=Path, nargs="?", help="the later scan")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        help="a .html or .png file; for a log also .gif, .webp or .rrd",
    )
    parser.add_argument("--scans", type=span, metavar="FIRST:END", help="a part of the log, such as 100:300")
    parser.add_argument(
        "--flow", type=Path, metavar="FILE", help="stored flow of two scans; by default it is estimated"
    )
    parser.add_argument(
        "--truth", type=Path, metavar="FILE", help="true flow (.npz or .npy), to draw the error"
    )
    add_estimate_options(parser)


def span(text: str) -> slice:
    first, end = (int(number) if number else None for number in text.split(":"))
    return slice(first, end)


def run(arguments: Namespace) -> None:
    if arguments.target is None:
        from spflow_jax.logs.replay import show_log

        options = f"{_ESTIMATING} flow truth topic columns axes scale"
        refuse(arguments, options, "is for two scans. A log is drawn as `spflow estimate` left it.")
        show_log(arguments.source, arguments.output, scans=arguments.scans)
    else:
        _show_pair(arguments)
    print(arguments.output)


def _show_pair(arguments: Namespace) -> None:
    from spflow_jax.io.flows import flow_fields, read_flow
    from spflow_jax.viz import check_picture_path, save_flow_picture

    refuse(arguments, "scans", "is for a log, not for two scans.")
    check_picture_path(arguments.output)
    truth = read_flow(arguments.truth)["flow"] if arguments.truth else None
    if arguments.flow is None:
        source, target, result = estimate_files(arguments)
        fields = flow_fields(result)
    else:
        refuse(arguments, _ESTIMATING, "has no effect on stored flow. Leave out --flow to estimate with it.")
        source, target = read_pair(arguments)
        fields = read_flow(arguments.flow, source)
    warning = " (poor fit)" if fields.get("poor_fit") else ""
    save_flow_picture(
        arguments.output,
        source.points,
        target.points,
        fields["flow"],
        truth,
        arguments.axes,
        fields=fields,
        title=f"{arguments.source.name} to {arguments.target.name}{warning}",
        scale=arguments.scale or 1.0,
    )
