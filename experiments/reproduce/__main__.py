"""The commands. A table goes to standard output and to a Markdown file, a figure to a PNG."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from spflow_jax.cli.dataset_options import add_dataset_options, dataset_config
from spflow_jax.errors import SpflowError
from spflow_jax.io.atomic import replacing


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m experiments.reproduce", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="RESULT")

    def command(name: str, summary: str, suffix: str, data: str | None = None) -> argparse.ArgumentParser:
        options = commands.add_parser(name, help=summary, description=summary)
        if data is None:
            add_dataset_options(options, default_split="test, or train where the raw files hold only that")
        else:
            options.add_argument("--raw", required=True, metavar="DIR", help=f"the raw files of {data}")
            options.set_defaults(name=data, split=None)
        default = Path("results", name + suffix)
        options.add_argument("-o", "--output", type=Path, default=default, help=f"default: {default}")
        limit = 3 if suffix == ".png" else None
        options.add_argument(
            "--limit", type=int, default=limit, metavar="N", help="use N pairs, spread evenly"
        )
        return options

    command("table1", "ICP, FGR, CPD and PLGA on FT3D_s, with no network", ".md", "ft3d_s")
    for data in ("ft3d_s", "kitti_s", "kitti_o"):
        scores = command(data, f"a trained network on {data}", ".md", data)
        scores.add_argument("--checkpoint", required=True, metavar="RUN")
    ablation = command("ablation", "what each part of the label generator adds", ".md")
    ablation.add_argument("--checkpoint", metavar="RUN", help="adds a row that pre-warps by this network")
    losses = command("losses", "figure: our loss beside ChamferSmoothCurvature", ".png")
    losses.add_argument("--checkpoint", required=True, metavar="RUN", help="trained on pseudo labels")
    losses.add_argument("--chamfer", required=True, metavar="RUN", help="trained with loss.kind=chamfer")
    labels = command("labels", "figure: pseudo labels as green and red lines", ".png")
    labels.add_argument("--checkpoint", metavar="RUN", help="pre-warp by this network, not by zero flow")
    predictions = command("predictions", "figure: predictions as green and red points", ".png")
    predictions.add_argument("--checkpoint", required=True, metavar="RUN")
    return parser.parse_args(words)


def run(arguments: argparse.Namespace) -> None:
    from experiments.reproduce import ablation, figures, tables
    from spflow_jax.methods.estimation import load_method
    from tfds_builders import load

    dataset, limit = load(dataset_config(arguments), arguments.split), arguments.limit
    if not dataset.has_flow:
        raise SpflowError(f"The data set '{dataset.name}' has no true flow to compare with.")
    networks = {
        option: load_method("network", checkpoint, dataset.axes)
        for option in ("checkpoint", "chamfer")
        if (checkpoint := getattr(arguments, option, None))
    }
    network = networks.get("checkpoint")
    results = {
        "table1": lambda: tables.baselines(dataset, limit),
        dataset.name: lambda: tables.trained_network(networks["checkpoint"], dataset, limit),
        "ablation": lambda: ablation.label_ablation(dataset, limit, network),
        "losses": lambda: figures.prediction_figure(
            {"ChamferSmoothCurvature": networks["chamfer"], "Pseudo labels": networks["checkpoint"]},
            dataset,
            limit,
        ),
        "labels": lambda: figures.label_figure(network, dataset, limit),
        "predictions": lambda: figures.prediction_figure(
            {"Prediction": networks["checkpoint"]}, dataset, limit
        ),
    }
    result = results[arguments.command]()
    with replacing(arguments.output) as draft:
        if isinstance(result, figures.Figure):
            result.savefig(draft, format="png", dpi=100)
        else:
            print(result)
            draft.write_text(f"{result}\n", encoding="utf-8")
    print(f"Wrote {arguments.output}.", file=sys.stderr)


def main(words: Sequence[str] | None = None) -> int:
    try:
        run(parse(words))
    except (SpflowError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
