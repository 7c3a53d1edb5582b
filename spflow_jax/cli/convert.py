"""`spflow convert`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from spflow_jax.errors import SpflowError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", help="a .pth file of the paper's authors, a run's folder or a .npz file"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, help="the .npz file to write")
    parser.add_argument("--axes", help="the frame it was trained in: luf for FT3D_s, flu for KITTI_r")
    parser.add_argument("--points", type=int, help="the cloud size it was trained on (a .pth file: 8192)")


def run(arguments: Namespace) -> None:
    from spflow_jax.axes import basis
    from spflow_jax.io.ownership import check_local
    from spflow_jax.models.checkpoints import load_checkpoint
    from spflow_jax.models.checkpoints.network import read_weights, write_weights

    if arguments.output.suffix.lower() != ".npz":
        raise SpflowError(f"Cannot write {arguments.output}. End the name with .npz.")
    check_local(arguments.output)
    if arguments.output.exists() and arguments.output.stat().st_size:
        try:
            read_weights(arguments.output)
        except SpflowError:
            raise SpflowError(
                f"{arguments.output} exists, and is not a weights file that this release can read. "
                "Name another output, or move it away."
            ) from None
    if arguments.points is not None and arguments.points < 1:
        raise SpflowError(f"--points is {arguments.points}. It must be 1 or more.")
    if arguments.axes:
        basis(arguments.axes)
    network = load_checkpoint(arguments.checkpoint)
    if arguments.axes:
        network = replace(network, axes=arguments.axes, data_axes=None)
    write_weights(arguments.output, replace(network, points=arguments.points or network.points))
    print(f"Wrote {arguments.output}.")
