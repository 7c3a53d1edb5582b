"""`spflow evaluate`: score methods, or other tools' files, against true flow."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from spflow_jax.cli.dataset_options import add_dataset_options, dataset_config
from spflow_jax.errors import SpflowError

if TYPE_CHECKING:
    from spflow_jax.types import FlowMethod

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_options(parser, default_split="test, or train where the raw files hold only that")
    rows = parser.add_argument_group("what is scored (each may be repeated, for one table)")
    rows.add_argument(
        "--method",
        action="extend",
        type=lambda names: names.split(","),
        default=[],
        metavar="M[,M...]",
        help="rigid (default), network, plga, icp, fgr, cpd, zero or an import path",
    )
    rows.add_argument(
        "--checkpoint", action="append", default=[], metavar="RUN", help="a run, or its weights"
    )
    rows.add_argument(
        "--predictions",
        action="append",
        type=Path,
        default=[],
        metavar="DIR",
        help="SCENE.npz (with `flow`) or SCENE.npy files, with a row for each row of the raw source cloud",
    )
    parser.add_argument("--limit", type=int, metavar="N", help="score N pairs, spread evenly over the split")
    parser.add_argument("--scene", action="append", default=[], metavar="NAME", help="score only these pairs")
    parser.add_argument("--per-scene", action="store_true", help="add each scene's own scores")
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each method")
    leaderboard = parser.add_argument_group("av2")
    leaderboard.add_argument(
        "--submission", type=Path, metavar="ZIP", help="write the leaderboard's archive in place of scoring"
    )
    leaderboard.add_argument("--masks", type=Path, metavar="ZIP", help="the official masks of that split")


def run(arguments: Namespace) -> None:
    from spflow_jax.data.catalogue import load
    from spflow_jax.evaluation.predictions import Predictions
    from spflow_jax.evaluation.scoring import evaluate, format_scenes, format_table
    from spflow_jax.methods.baselines.zero import zero_flow

    config, choices = dataset_config(arguments), _choices(arguments)
    if arguments.submission or arguments.masks:
        _submit(arguments, choices)
        return
    dataset = load(config, arguments.split, limit=arguments.limit, scenes=arguments.scene)
    # Everything is opened before anything is scored, so that a wrong path fails early.
    methods: dict[str, FlowMethod | Predictions] = {}
    for name, choice in choices.items():
        if isinstance(choice, Path):
            methods[name] = predictions = Predictions(choice, dataset)
            if dataset.raw_axes != dataset.axes:
                log.info("The flow in %s is in the frame '%s'.", choice, predictions.axes)
        else:
            methods[name] = _load(choice, dataset.axes)
    scores = {name: evaluate(method, dataset) for name, method in methods.items()}
    if arguments.json:
        for name, row in scores.items():
            about = {"dataset": dataset.name, "split": dataset.split, "method": name}
            print(json.dumps(about | row.as_dict(arguments.per_scene)))
        return
    if arguments.per_scene:
        print(format_scenes(scores), end="\n\n")
    print(format_table(scores if "zero" in scores else scores | {"zero": evaluate(zero_flow, dataset)}))


type _Choice = tuple[str, str | None] | Path


def _choices(arguments: Namespace) -> dict[str, _Choice]:
    """By its row's name, each method with its checkpoint, and each folder of predictions."""
    from spflow_jax.methods.registry import method_name

    checkpoints, choices = arguments.checkpoint, dict[str, _Choice]()
    names = [method_name(name, None) for name in arguments.method]
    if checkpoints and "network" not in names:
        names.append("network")
    for name in names or ([] if arguments.predictions else [method_name(None, None)]):
        for checkpoint in (name == "network" and checkpoints) or [None]:
            choices[f"{name} ({checkpoint})" if checkpoint and checkpoints[1:] else name] = (name, checkpoint)
    for folder in arguments.predictions:
        choices[f"{folder}/" if str(folder) in (*names, "zero") else str(folder)] = folder
    return choices


def _load(choice: tuple[str, str | None], axes: str) -> "FlowMethod":
    from spflow_jax.methods.estimation import load_method  # Scoring files need not wait for the estimator.

    return load_method(*choice, axes)


def _submit(arguments: Namespace, choices: dict[str, _Choice]) -> None:
    from spflow_jax.axes import VELODYNE
    from spflow_jax.evaluation.submission import write_submission

    if arguments.name != "av2" or not (arguments.raw and arguments.submission and arguments.masks):
        raise SpflowError(
            "A submission is made with: spflow evaluate av2 --raw DIR --masks ZIP --submission ZIP."
        )
    if len(choices) > 1 or arguments.limit or arguments.scene or arguments.stride:
        raise SpflowError("A submission holds one method's flow for every sweep that the masks list.")
    (choice,) = choices.values()
    method = choice if isinstance(choice, Path) else _load(choice, VELODYNE)
    count = write_submission(arguments.submission, method, Path(arguments.raw).expanduser(), arguments.masks)
    print(f"Wrote the flow of {count:,} sweeps to {arguments.submission}.")
