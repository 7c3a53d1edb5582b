"""The commands. A table goes to standard output and to a Markdown file, a figure to a PNG, PDF or SVG."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from spflow_jax.cli.dataset_options import add_dataset_options, dataset_config
from spflow_jax.data.catalogue import load
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.dataset import Dataset
from spflow_jax.errors import SpflowError
from spflow_jax.io.atomic import replacing
from spflow_jax.io.ownership import MARK

_FIGURE_FORMATS = (".png", ".pdf", ".svg")
_ROWS = 3  # Of each half of a figure, unless scenes or a limit are given.
# The columns of each figure: the option that names a network, and the title over it.
_FIGURES = {
    "losses": {"chamfer": "ChamferSmoothCurvature", "checkpoint": "Pseudo labels"},
    "labels": {"checkpoint": "Pre-warp"},
    "predictions": {"checkpoint": "Prediction"},
}


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m experiments.reproduce", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="RESULT")

    def command(name: str, summary: str, data: str | None = None) -> argparse.ArgumentParser:
        options = commands.add_parser(name, help=summary, description=summary)
        if data is None:
            add_dataset_options(options, default_split="test, or train where the raw files hold only that")
        else:
            options.add_argument("--raw", required=True, metavar="DIR", help=f"the raw files of {data}")
            options.set_defaults(name=data, split=None)
        default = Path("results", name + (".png" if name in _FIGURES else ".md"))
        options.add_argument("-o", "--output", type=Path, default=default, help=f"default: {default}")
        options.add_argument("--limit", type=int, metavar="N", help="use N pairs, spread evenly")
        options.add_argument("--scene", action="append", default=[], metavar="NAME", help="use these pairs")
        if name in _FIGURES:
            _add_figure_options(options, name)
        return options

    command("table1", "ICP, FGR, CPD and PLGA on FT3D_s, with no network", "ft3d_s")
    for data in ("ft3d_s", "kitti_s", "kitti_o"):
        command(data, f"a trained network on {data}", data).add_argument(
            "--checkpoint", required=True, metavar="RUN"
        )
    ablation = command("ablation", "what each part of the label generator adds")
    ablation.add_argument("--checkpoint", metavar="RUN", help="adds a row that pre-warps by this network")
    losses = command("losses", "figure: our loss beside ChamferSmoothCurvature")
    losses.add_argument("--checkpoint", required=True, metavar="RUN", help="trained on pseudo labels")
    losses.add_argument("--chamfer", required=True, metavar="RUN", help="trained with loss.kind=chamfer")
    labels = command("labels", "figure: pseudo labels as green and red lines")
    labels.add_argument("--checkpoint", metavar="RUN", help="pre-warp by this network, not by zero flow")
    predictions = command("predictions", "figure: predictions as green and red points")
    predictions.add_argument("--checkpoint", required=True, metavar="RUN")
    return parser.parse_args(words)


def _add_figure_options(options: argparse.ArgumentParser, figure: str) -> None:
    view = options.add_argument_group("view")
    view.add_argument("--azimuth", type=float, default=0, help="degrees to the left of forward")
    view.add_argument("--elevation", type=float, default=30, help="degrees down: 90 looks from above")
    view.add_argument("--zoom", type=float, default=1, help="2 shows the middle half")
    kitti = options.add_argument_group("the lower half")
    kitti.add_argument(
        "--kitti", nargs=2, metavar=("DATASET", "DIR"), help="such as kitti_o and its raw files"
    )
    kitti.add_argument("--kitti-scene", action="append", default=[], metavar="NAME", help="use these pairs")
    for option in _FIGURES[figure]:
        kitti.add_argument(f"--kitti-{option}", metavar="RUN", help=f"default: that of --{option}")


def _load(config: DatasetConfig, split: str | None, limit: int | None, scenes: list[str]) -> Dataset:
    dataset = load(config, split, limit=limit, scenes=scenes)
    if not dataset.has_flow:
        raise SpflowError(f"The data set '{dataset.name}' has no true flow to compare with.")
    return dataset


def _table(arguments: argparse.Namespace) -> str:
    from experiments.reproduce import ablation, tables
    from spflow_jax.methods.estimation import load_method

    dataset = _load(dataset_config(arguments), arguments.split, arguments.limit, arguments.scene)
    if arguments.command == "table1":
        return tables.baselines(dataset)
    network = arguments.checkpoint and load_method("network", arguments.checkpoint, dataset.axes)
    return (ablation.label_ablation if arguments.command == "ablation" else tables.trained_network)(
        dataset, network
    )


def _draw(arguments: argparse.Namespace, path: Path) -> None:
    from experiments.reproduce import figures
    from spflow_jax.methods.estimation import load_method

    if path.suffix.lower() not in _FIGURE_FORMATS:
        raise SpflowError(f"Cannot draw into {arguments.output}. End it with {', '.join(_FIGURE_FORMATS)}.")
    if not 0 < arguments.zoom < float("inf"):
        raise SpflowError(f"The zoom is {arguments.zoom}. It must be above 0.")
    given = vars(arguments)
    if not arguments.kitti and any(value for option, value in given.items() if option.startswith("kitti_")):
        raise SpflowError("The --kitti-* options need --kitti DATASET DIR.")

    def half(config: DatasetConfig, split: str | None, prefix: str) -> figures.Half:
        scenes = given[f"{prefix}scene"]
        limit = _ROWS if arguments.limit is None and not scenes else arguments.limit
        dataset = _load(config, split, limit, scenes)
        networks = {
            title: load_method("network", checkpoint, dataset.axes)
            for option, title in _FIGURES[arguments.command].items()
            if (checkpoint := given[prefix + option] or given[option])
        }
        return figures.Half(dataset, networks)

    halves = [half(dataset_config(arguments), arguments.split, "")]
    if arguments.kitti:
        halves.append(half(DatasetConfig(*arguments.kitti), None, "kitti_"))
    draw = figures.label_figure if arguments.command == "labels" else figures.prediction_figure
    figures.save_figure(
        draw(halves, figures.View(arguments.azimuth, arguments.elevation, arguments.zoom)), path
    )


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output.exists() and MARK.encode() not in output.read_bytes():
        raise SpflowError(f"{output} exists, and this command did not write it. Name another output.")
    with replacing(output) as draft:
        if arguments.command in _FIGURES:
            _draw(arguments, draft)
        else:
            print(table := _table(arguments))
            draft.write_text(f"{table}\n\n<!-- {MARK} -->\n", encoding="utf-8")
    print(f"Wrote {output}.", file=sys.stderr)


def main(words: Sequence[str] | None = None) -> int:
    try:
        run(parse(words))
    except (SpflowError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
