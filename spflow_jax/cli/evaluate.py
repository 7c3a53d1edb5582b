"""`spflow evaluate`: score a method against true flow."""

import json
from argparse import ArgumentParser, Namespace

from spflow_jax.cli.dataset_options import add_dataset_options, dataset_config


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_options(parser, default_split="test, or train where the raw files hold only that")
    parser.add_argument("--method", metavar="M", help="rigid (default), network, plga, icp, fgr, cpd or zero")
    parser.add_argument("--checkpoint", metavar="RUN", help="a run's folder; implies --method network")
    parser.add_argument("--limit", type=int, metavar="N", help="score N pairs, spread evenly over the split")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")


def run(arguments: Namespace) -> None:
    from spflow_jax.data.catalogue import load
    from spflow_jax.evaluation.scoring import evaluate, format_table
    from spflow_jax.methods.baselines.zero import zero_flow
    from spflow_jax.methods.estimation import load_method
    from spflow_jax.methods.registry import method_name

    name = method_name(arguments.method, arguments.checkpoint)
    dataset = load(dataset_config(arguments), arguments.split)
    scores = evaluate(load_method(name, arguments.checkpoint, dataset.axes), dataset, arguments.limit)
    if arguments.json:
        print(
            json.dumps({"dataset": dataset.name, "split": dataset.split, "method": name, **scores.as_dict()})
        )
    else:
        zero = scores if name == "zero" else evaluate(zero_flow, dataset, arguments.limit)
        print(format_table({name: scores, "zero": zero}))
